# The motion node's answer to each ActionChunk that it accepts.
uint8 VERSION=1

# The stamp is when the chunk arrived.
std_msgs/Header header
uint64 episode_id
uint32 sequence

float64 latency       # Seconds from the motion node's request until the chunk arrived.
float64 next_request  # The `progress` of MotionStatus at which it expects to ask again.
