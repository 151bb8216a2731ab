# A Franka Research 3 with the Franka Hand, under franka_ros2. Not tried on hardware.
version: 1
embodiment: oxe_droid
control_rate: 15

cameras:
  exterior_image_1_left: camera/exterior_1/image_raw
  exterior_image_2_left: camera/exterior_2/image_raw
  wrist_image_left: camera/wrist/image_raw
# Not joint_states, a relay of these two that may give old values new stamps.
joint_state_topics: [franka/joint_states, franka_gripper/joint_states]

controller: stiff

arms:
  - key: joint_position
    output: trajectory
    controller_name: fr3_arm_controller
    tip_link: fr3_hand_tcp
    # It arms once you say where its table is, as in `workspace: {floor: 0.0}`.
    # Ranges are Franka's. Its weakest joint allows 2.62 rad/s, 10 rad/s² and 5000 rad/s³.
    # Home is the pose in which DROID's episodes begin.
    joints:
      fr3_joint1: {range: [-2.7437, 2.7437], velocity: 1.5, acceleration: 5, jerk: 125, home: 0}
      fr3_joint2: {range: [-1.7837, 1.7837], velocity: 1.5, acceleration: 5, jerk: 125, home: -0.628}
      fr3_joint3: {range: [-2.9007, 2.9007], velocity: 1.5, acceleration: 5, jerk: 125, home: 0}
      fr3_joint4: {range: [-3.0421, -0.1518], velocity: 1.5, acceleration: 5, jerk: 125, home: -2.513}
      fr3_joint5: {range: [-2.8065, 2.8065], velocity: 1.8, acceleration: 5, jerk: 125, home: 0}
      fr3_joint6: {range: [0.5445, 4.5169], velocity: 1.8, acceleration: 5, jerk: 125, home: 1.885}
      fr3_joint7: {range: [-3.0159, 3.0159], velocity: 1.8, acceleration: 5, jerk: 125, home: 0}

grippers:
  - key: gripper_position
    joint: fr3_finger_joint1
    open: 0.04
    closed: 0.0
    open_command: 0.039  # A hand that homes to just under 0.04 aborts a goal of 0.04.
    output: gripper_action
    name: franka_gripper/gripper_action
    min_interval: 1.0  # It queues goals, and each takes about a second.
    max_effort: 30  # Newtons. Franka says that it presses no less.
    home: open
