"""From an observation to a chunk: normalize, encode, prefill, denoise, de-normalize."""
