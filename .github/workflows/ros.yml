# Follows "In a ROS 2 workspace" of docs/install.md on each distribution, then runs `colcon test`.
# NEVER RUN: it has only been linted.
name: ROS 2

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  colcon:
    name: ${{ matrix.distribution }}, NumPy ${{ matrix.numpy }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - {distribution: humble, numpy: 1}  # As on a Jetson.
          - {distribution: humble, numpy: 2}
          - {distribution: jazzy, numpy: 2}
          - {distribution: kilted, numpy: 2}
          - {distribution: lyrical, numpy: 2}
          - {distribution: rolling, numpy: 2}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: ros:${{ matrix.distribution }}-ros-base
      options: --shm-size=1g  # Fast DDS passes images through shared memory.
    defaults:
      run:
        shell: bash
    env:
      DEBIAN_FRONTEND: noninteractive
    steps:
      - uses: actions/checkout@v5
        with:
          path: src/dreamzero_ros
          persist-credentials: false

      - name: Install the ROS dependencies
        run: |
          source /opt/ros/${{ matrix.distribution }}/setup.bash
          apt-get update
          apt-get upgrade -y  # The image's ROS packages may be too old for those that rosdep adds.
          rosdep update --rosdistro ${{ matrix.distribution }}
          rosdep install --from-paths src --ignore-src -y

      - name: Install the Python libraries
        run: |
          python3 -m venv --system-site-packages .venv
          source .venv/bin/activate
          pip install --upgrade pip
          pip install torch --index-url https://download.pytorch.org/whl/cpu  # Runners have no GPU.
          pip install -r src/dreamzero_ros/requirements/workspace.txt
          pip install torchao

      - name: Go back to NumPy 1
        if: matrix.numpy == 1
        run: .venv/bin/pip install -r src/dreamzero_ros/requirements/numpy1.txt

      - name: Build
        run: |
          source /opt/ros/${{ matrix.distribution }}/setup.bash
          source .venv/bin/activate
          colcon build --packages-select dreamzero_ros

      - name: Test
        run: |
          source .venv/bin/activate
          source install/setup.bash
          colcon test --packages-select dreamzero_ros --event-handlers console_direct+
          colcon test-result --verbose
