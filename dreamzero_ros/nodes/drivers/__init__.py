"""How the motion node commands a robot's controllers and grippers, and watches them."""
