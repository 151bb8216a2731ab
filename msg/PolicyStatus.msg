# The policy node's heartbeat. The motion node brakes when it changes or falls silent.
uint8 VERSION=1

std_msgs/Header header
uint64 episode_id
uint32 instruction_id
string instruction  # Empty when there is no task.
string problem      # Why no chunk can be computed. Empty when all is well.
