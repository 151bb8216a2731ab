# The simulated arm of `dreamzero demo`.
version: 1
control_rate: 15

cameras:
  overhead: camera/overhead/image_raw
  front: camera/front/image_raw
  wrist: camera/wrist/image_raw
check_cameras: false  # They have no noise, and the one overhead cannot see the lift move.
joint_state_topics: [joint_states]

controller: stiff
lag: 0  # Its expert was recorded on an arm that follows exactly.

# The demo shares a few cores with the model.
timeouts: {sensing: 2.0, joint_states: 1.0, policy: 1.5, chunk: 30}

arms:
  - key: joint_position
    output: trajectory
    controller_name: arm_controller
    tip_link: fingertip
    workspace: {floor: 0.02}
    joints:
      shoulder: {range: [-2.8, 1.5], velocity: 1.2, acceleration: 5, jerk: 125, home: -2.1}
      elbow: {range: [0.2, 2.9], velocity: 1.2, acceleration: 5, jerk: 125, home: 1.95}
      lift:  # metres
        {range: [0, 0.14], velocity: 0.2, acceleration: 1, jerk: 25, max_jump: 0.05,
         tracking_error: 0.01, home: 0}
