"""What a URDF says of a robot: its kinematics and its collision shapes."""
