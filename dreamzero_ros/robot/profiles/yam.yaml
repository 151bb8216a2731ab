# Two I2RT YAM arms. Not tried on hardware. Change the names to those of your driver.
version: 1
embodiment: yam
control_rate: 30

cameras:
  top_camera-images-rgb: camera/top/image_raw
  left_camera-images-rgb: camera/left/image_raw
  right_camera-images-rgb: camera/right/image_raw
joint_state_topics: [joint_states]

controller: soft

# Ranges lie within those of MuJoCo Menagerie's model. The other limits are our cautious choice.
# It arms once each arm has a `tip_link` and its table's height, as in `workspace: {floor: 0.0}`.
arms:
  - key: left_joint_pos
    output: trajectory
    controller_name: left_arm_controller
    joints:
      left_joint1: {range: [-2.617, 3.054], velocity: 1.5, acceleration: 5, jerk: 125}
      left_joint2: {range: [0, 3.13], velocity: 1.5, acceleration: 5, jerk: 125}
      left_joint3: {range: [0, 3.13], velocity: 1.5, acceleration: 5, jerk: 125}
      left_joint4: {range: [-1.57, 1.57], velocity: 1.5, acceleration: 5, jerk: 125}
      left_joint5: {range: [-1.57, 1.57], velocity: 1.5, acceleration: 5, jerk: 125}
      left_joint6: {range: [-2.09, 2.09], velocity: 1.5, acceleration: 5, jerk: 125}
  - key: right_joint_pos
    output: trajectory
    controller_name: right_arm_controller
    joints:
      right_joint1: {range: [-2.617, 3.054], velocity: 1.5, acceleration: 5, jerk: 125}
      right_joint2: {range: [0, 3.13], velocity: 1.5, acceleration: 5, jerk: 125}
      right_joint3: {range: [0, 3.13], velocity: 1.5, acceleration: 5, jerk: 125}
      right_joint4: {range: [-1.57, 1.57], velocity: 1.5, acceleration: 5, jerk: 125}
      right_joint5: {range: [-1.57, 1.57], velocity: 1.5, acceleration: 5, jerk: 125}
      right_joint6: {range: [-2.09, 2.09], velocity: 1.5, acceleration: 5, jerk: 125}

grippers:
  - key: left_gripper_pos
    joint: left_gripper
    open: 1.0
    closed: 0.0
    model_open: 1.0
    model_closed: 0.0
    mode: proportional
    hysteresis: 0.05
    output: topic
    name: left_gripper_controller/commands
  - key: right_gripper_pos
    joint: right_gripper
    open: 1.0
    closed: 0.0
    model_open: 1.0
    model_closed: 0.0
    mode: proportional
    hysteresis: 0.05
    output: topic
    name: right_gripper_controller/commands
