"""What `run --values` adds: the work that is sent to the null GPU is computed on the host.

`memory` gives the host views of device tensors, and `streams` runs work on them or records it for
a CUDA graph. `eager` sends torch's operators there, with `libraries` for those that a CPU lacks.
`kernels` sends Triton's kernels there, whose source runs on `language` and `blocks`.
"""
