# How far the world turned out from a chunk's predicted video. It comes with the next chunk,
# unless that restarts the model. It is a diagnostic, and stops nothing.
uint8 VERSION=1

std_msgs/Header header
uint64 episode_id
uint32 sequence   # Of the chunk whose prediction is judged.

float64 surprise  # An RMS distance between latents. Compare it only with that of like runs.
