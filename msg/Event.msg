# Something that happened in one of the two nodes, for programs. The codes are in docs/interfaces.md.
uint8 VERSION=1

string FAULT="fault"      # The motion node disarmed itself.
string STOP="stop"        # It was told to disarm.
string REFUSAL="refusal"  # It refused to arm, or refused a chunk.
string LIMIT="limit"      # A limit clipped, slowed or deflected a chunk.
string PROBLEM="problem"  # The policy node cannot compute a chunk, or cannot record.
string NOTICE="notice"    # Anything else.

std_msgs/Header header
string kind
string code        # Such as "tracking_error". Later releases may add codes.
string[] subjects  # The joints, links, obstacles, controllers or topics that it is about.
string text        # The same for people, with the fix. Its wording may change.
