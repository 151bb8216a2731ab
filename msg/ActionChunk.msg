# The policy's targets for the next control steps, in the robot's own units.
# They are neither smoothed nor limited: never send them straight to a controller.
uint8 VERSION=1

# The stamp is when the state was measured. Row j is meant for j * step_period later.
std_msgs/Header header

uint64 episode_id         # New at each start or reset.
uint32 sequence           # Counts the episode's chunks from 0.
string instruction
uint32 instruction_id     # Changes whenever the instruction does.

# A column that is no position is named key[index], has anchor 0 and is never executed.
string[] joint_names
float64 step_period       # Seconds between rows.
float64[] anchor          # The measured positions.
float64[] relative        # Steps x joints, row by row.
float64[] absolute        # anchor + relative

bool restarted            # Whether the model's cache was rebuilt from the newest image.
float64 inference_time    # Seconds from the request, or else from the choice of frames, until now.
bool hardware_allowed     # False for a checkpoint made for tests or the demo.
string[] outside_training # Joints that were beyond the range of the training data.
