# A trajectory controller for the `fr3` profile. Not tried on hardware. See docs/franka.md.
/**/controller_manager:
  ros__parameters:
    update_rate: 1000
    fr3_arm_controller:
      type: joint_trajectory_controller/JointTrajectoryController

/**/fr3_arm_controller:
  ros__parameters:
    joints: [fr3_joint1, fr3_joint2, fr3_joint3, fr3_joint4, fr3_joint5, fr3_joint6, fr3_joint7]
    # Effort, as in Franka's own set-up. The position interface trips the discontinuity reflex.
    command_interfaces: [effort]
    state_interfaces: [position, velocity]
    # Without this each renewal would restart from the measured state, 25 times a second.
    # On Humble the name is open_loop_control.
    interpolate_from_desired_state: true
    gains:
      fr3_joint1: {p: 600.0, d: 30.0}
      fr3_joint2: {p: 600.0, d: 30.0}
      fr3_joint3: {p: 600.0, d: 30.0}
      fr3_joint4: {p: 600.0, d: 30.0}
      fr3_joint5: {p: 250.0, d: 10.0}
      fr3_joint6: {p: 150.0, d: 10.0}
      fr3_joint7: {p: 50.0, d: 5.0}
