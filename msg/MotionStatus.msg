# What the motion node is doing. The policy node paces itself by it.
uint8 VERSION=1

uint8 DISARMED=0  # At start, and after a stop request.
uint8 HOLDING=1   # Armed, with no chunk to run.
uint8 MOVING=2
uint8 FAULT=3     # Disarmed by a watchdog or a bad chunk.

std_msgs/Header header
uint8 state
string reason          # Why it is in this state, or what it waits for.

uint64 episode_id      # The episode that it follows. While armed, 0 means an operator has the arm.
uint32 instruction_id  # The instruction that it follows.
uint32 sequence        # The last chunk that it accepted.
float64 row            # The fractional row of that chunk that the arm has reached.
float64 progress       # Rows moved through since arming, over all chunks.

# It wants one chunk, observed at this time or later. Zero when it wants none.
builtin_interfaces/Time wanted_since

bool continuous        # Whether chunks overlap. False after a fallback to stop-and-go.
uint32 limited_chunks  # Chunks that a limit clipped or slowed, since the node started.
uint32 refused_chunks
