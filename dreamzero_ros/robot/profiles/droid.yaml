# DROID: a Franka Panda with a Robotiq 2F-85. Not tried on hardware.
version: 1
embodiment: oxe_droid
control_rate: 15

cameras:
  exterior_image_1_left: camera/exterior_1/image_raw
  exterior_image_2_left: camera/exterior_2/image_raw
  wrist_image_left: camera/wrist/image_raw
joint_state_topics: [joint_states]

# DROID's own controller is soft, but Franka's trajectory controller is stiff, and a stiff arm
# surges when it is taken for a soft one. Say `soft` only if your gains are DROID's.
controller: stiff

arms:
  - key: joint_position
    output: trajectory
    controller_name: panda_arm_controller
    tip_link: panda_link8
    tip_offset: [0, 0, 0.16]
    # It arms once you say where its table is, as in `workspace: {floor: 0.0}`.
    # Ranges are Franka's. Its weakest joint allows 2.175 rad/s, 7.5 rad/s² and 3750 rad/s³.
    # Home is the pose in which DROID's episodes begin.
    joints:
      panda_joint1: {range: [-2.8973, 2.8973], velocity: 1.5, acceleration: 5, jerk: 125, home: 0}
      panda_joint2: {range: [-1.7628, 1.7628], velocity: 1.5, acceleration: 5, jerk: 125, home: -0.628}
      panda_joint3: {range: [-2.8973, 2.8973], velocity: 1.5, acceleration: 5, jerk: 125, home: 0}
      panda_joint4: {range: [-3.0718, -0.0698], velocity: 1.5, acceleration: 5, jerk: 125, home: -2.513}
      panda_joint5: {range: [-2.8973, 2.8973], velocity: 1.8, acceleration: 5, jerk: 125, home: 0}
      panda_joint6: {range: [-0.0175, 3.7525], velocity: 1.8, acceleration: 5, jerk: 125, home: 1.885}
      panda_joint7: {range: [-2.8973, 2.8973], velocity: 1.8, acceleration: 5, jerk: 125, home: 0}

grippers:
  - key: gripper_position
    joint: robotiq_85_left_knuckle_joint
    open: 0.0
    closed: 0.7929
    output: gripper_action
    name: robotiq_gripper_controller/gripper_cmd
    max_effort: 0  # This controller ignores it, so set the force in the driver.
    home: open
