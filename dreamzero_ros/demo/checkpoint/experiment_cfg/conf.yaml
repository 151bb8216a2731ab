relative_action: true
relative_action_keys:
- joint_position
save_lora_only: false
transforms:
  oxe_droid:
    transforms:
    - _target_: VideoResize
      height: 32
      width: 48
    - _target_: StateActionTransform
      normalization_modes:
        state.joint_position: q99
    - _target_: StateActionTransform
      normalization_modes:
        action.joint_position: q99
    - _target_: ConcatTransform
      action_concat_order:
      - action.joint_position
      state_concat_order:
      - state.joint_position
      video_concat_order:
      - video.overhead
      - video.front
      - video.wrist
