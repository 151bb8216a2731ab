# A UR5e with a Robotiq 2F-85, under the makers' ROS 2 drivers. Not tried on hardware. No released
# checkpoint drives it, so make the cameras, keys and rate those of the data that you trained on.
version: 1
control_rate: 15

# Copy the sentence that training put around each instruction. None is guessed.
# prompt: "... {instruction} ..."

cameras:
  exterior: camera/exterior/image_raw
  wrist: camera/wrist/image_raw
joint_state_topics: [joint_states]

controller: stiff
lag: 0  # For data that was recorded on a UR, which follows its commands closely.

arms:
  - key: joint_position
    output: trajectory
    controller_name: scaled_joint_trajectory_controller  # From Lyrical on: joint_trajectory_controller
    tip_link: tool0
    tip_offset: [0, 0, 0.16]
    # It arms once you say where its table is, as in `workspace: {floor: 0.0}`.
    # Ranges are UR's, and each joint allows 3.14 rad/s. The other limits are our cautious choice.
    joints:
      shoulder_pan_joint: &joint {range: [-6.283, 6.283], velocity: 1, acceleration: 3, jerk: 75}
      shoulder_lift_joint: *joint
      elbow_joint: {<<: *joint, range: [-3.141, 3.141]}
      wrist_1_joint: *joint
      wrist_2_joint: *joint
      wrist_3_joint: *joint

grippers:
  - key: gripper_position
    joint: robotiq_85_left_knuckle_joint
    open: 0.0
    closed: 0.7929
    output: gripper_action
    name: robotiq_gripper_controller/gripper_cmd
    max_effort: 0  # This controller ignores it, so set the force in the driver.
