# Trajectory controllers for the `fr3` and `fr3_dry_run` profiles, for the spawner's --param-file.
# Not tried on hardware. See docs/franka.md.
/**/fr3_arm_controller:
  ros__parameters:
    type: joint_trajectory_controller/JointTrajectoryController
    joints: [fr3_joint1, fr3_joint2, fr3_joint3, fr3_joint4, fr3_joint5, fr3_joint6, fr3_joint7]
    # Effort, as in Franka's own set-up. The position interface trips the discontinuity reflex.
    command_interfaces: [effort]
    state_interfaces: [position, velocity]
    # Without this each renewal would restart from the measured state, 25 times a second.
    interpolate_from_desired_state: true
    open_loop_control: true  # Humble's name for it. Never with [velocity], whose PID it turns off.
    allow_trajectory_replacement: false  # From Lyrical on it would blend renewals, and step back.
    gains:
      fr3_joint1: {p: 600.0, d: 30.0}
      fr3_joint2: {p: 600.0, d: 30.0}
      fr3_joint3: {p: 600.0, d: 30.0}
      fr3_joint4: {p: 600.0, d: 30.0}
      fr3_joint5: {p: 250.0, d: 10.0}
      fr3_joint6: {p: 150.0, d: 10.0}
      fr3_joint7: {p: 50.0, d: 5.0}

# Only for fake hardware, which efforts do not move.
/**/fr3_dry_run_controller:
  ros__parameters:
    type: joint_trajectory_controller/JointTrajectoryController
    joints: [fr3_joint1, fr3_joint2, fr3_joint3, fr3_joint4, fr3_joint5, fr3_joint6, fr3_joint7]
    command_interfaces: [position]
    state_interfaces: [position, velocity]
    interpolate_from_desired_state: true
    open_loop_control: true
    allow_trajectory_replacement: false
