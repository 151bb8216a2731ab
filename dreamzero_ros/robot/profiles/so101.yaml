# An SO-101 whose driver speaks radians. Not tried on hardware. No released checkpoint drives it,
# so make the cameras, keys, rate and units those of the data that you trained on.
version: 1
control_rate: 30

# Copy the sentence that training put around each instruction. None is guessed.
# prompt: "... {instruction} ..."

cameras:
  top: camera/top/image_raw
  wrist: camera/wrist/image_raw
joint_state_topics: [joint_states]

controller: stiff
lag: 0  # It is driven by the servos that it was recorded with, and they add their own.

# Ranges lie within those of the maker's URDF, and the other limits are our cautious choice.
# The scale is for data in degrees.
arms:
  - key: joint_pos
    output: trajectory
    controller_name: arm_controller
    tip_link: gripper_frame_link
    # It arms once you say where its table is, as in `workspace: {floor: 0.0}`.
    joints:
      shoulder_pan: &servo
        {scale: 57.29578, range: [-1.9, 1.9], velocity: 1.5, acceleration: 5, jerk: 125, tracking_error: 0.3}
      shoulder_lift: {<<: *servo, range: [-1.74, 1.74]}
      elbow_flex: {<<: *servo, range: [-1.69, 1.69]}
      wrist_flex: {<<: *servo, range: [-1.65, 1.65]}
      wrist_roll: {<<: *servo, range: [-2.74, 2.84]}

grippers:
  - key: gripper_pos
    joint: gripper
    open: 1.745
    closed: -0.174
    model_open: 100  # Check this direction against your data.
    model_closed: 0
    mode: proportional
    hysteresis: 0.05
    output: topic
    name: gripper_controller/commands
