"""The networks, the KV cache, and reading a checkpoint into them."""

from dreamzero_ros.model.versions import check_torchao

# This comes first, because transformers and diffusers import torchao whenever it is installed.
check_torchao()
