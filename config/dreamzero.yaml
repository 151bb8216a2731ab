# Every parameter of both nodes, at its default. Copy this file, change what you need, and give it
# to policy.launch.py as params_file:=FILE. A launch argument that is given wins over it.
#
# /** reaches both nodes in any namespace, and each passes over the other's parameters.
/**:
  ros__parameters:
    # --- Both nodes ---

    # A shipped profile's name, or a YAML file
    robot: droid

    # Configure and activate without being told to
    autostart: true

    # Run no model, and record an operator's demonstrations
    demonstrate: false

    # --- The model ---

    # A folder or a Hugging Face id; for DROID, the released one
    checkpoint: ""

    # A branch, tag or commit of a Hugging Face checkpoint
    revision: ""

    # The Wan folder or DreamZero checkpoint that an adapter was trained on
    base: ""

    # A folder or a Hugging Face id; by default the checkpoint's or umT5's
    tokenizer: ""

    # auto (CUDA if there is a GPU), cpu, cuda:N, or cuda:0,cuda:1
    device: auto

    # Of the weights; auto is bfloat16 on a GPU: auto, float32, bfloat16
    dtype: auto

    # auto, resident, or savings such as offload+int8+cache8
    memory: auto

    # What is compiled; auto is graphs on a GPU: auto, none, blocks, graphs
    compile: auto

    # The attention kernel: auto, flash, cudnn, efficient, math, sage
    attention: auto

    # By default auto, or the server's: auto, lossless, high, fast, realtime, fastest
    quality: ""

    # A step schedule in place of the quality's: skip3, skip4, mask4, mask5, mask6, mask7, mask8,
    # all, dynamic
    steps: ""

    # Of the video; 1 turns it off
    guidance: 5.0

    # Guide only so many steps, the first ones; -1 follows the quality
    guided_steps: -1

    # The video's last noise level; negative follows the checkpoint
    video_final_noise: -1.0

    # Of the starting noise
    seed: 1140

    # Noise that is the same on every device, or NVIDIA's: portable, reference
    noise_source: portable

    # Views that the model sees as black, or all
    black_views: ""

    # --- A server in place of the model ---

    # ws://HOST:PORT of a server, in place of a checkpoint
    server: ""

    # A file that holds the server's token
    token_file: ""

    # --- Recording ---

    # A folder in which to record the model's calls and the motion
    record: ""

    # MiB at which a recording ends, or 0 for none
    record_limit: 0

    # Record the cameras at the control rate, and not at 5 Hz
    record_cameras: true

    # What to record of the prediction: none, pictures, latents
    record_video: none

    # --- The motion node ---

    # Whether the arm rests between chunks: stop_and_go, continuous
    mode: stop_and_go

    # Slows all motion, for first trials
    speed_scale: 1.0

    # Whether it may run a test checkpoint, or without a floor
    simulated: false
