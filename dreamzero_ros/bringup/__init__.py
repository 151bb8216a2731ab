"""`dreamzero init` and `dreamzero doctor`: bringing up a robot, without moving it."""
