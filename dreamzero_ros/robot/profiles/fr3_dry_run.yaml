# An FR3 on franka_ros2's fake hardware, which follows only positions and has no gripper action.
version: 1
extends: fr3
check_cameras: false  # Real cameras see nothing of a fake arm's motion.

arms:
  - controller_name: fr3_dry_run_controller
    workspace: {floor: none}  # A fake arm has no table.

grippers:
  - {output: null, name: null, max_effort: null}
