"""`dreamzero trials` without ROS: the plan, the operator, the results and their statistics."""
