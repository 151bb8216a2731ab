# ROS 2 Jazzy, torch's CUDA build and this package. See docs/install.md.
# NEVER BUILT OR RUN: it has only been linted.

# No CUDA image is needed. torch's wheels bring the libraries, and NVIDIA's runtime the driver.
FROM ros:jazzy-ros-base
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
SHELL ["/bin/bash", "-c"]
WORKDIR /ros2_ws

# What seldom changes comes first, so that a change of the code downloads nothing again.
COPY package.xml src/dreamzero_ros/
RUN apt-get update \
    && rosdep update --rosdistro jazzy \
    && DEBIAN_FRONTEND=noninteractive rosdep install --from-paths src --ignore-src -y \
    && rm -rf /var/lib/apt/lists/*

# This torch is built for CUDA 13. For another, see "torch and torchao" in docs/install.md.
ARG TORCH=2.14.1
ARG TORCHAO=0.18.0
COPY requirements src/dreamzero_ros/requirements
ENV VIRTUAL_ENV=/ros2_ws/.venv PATH=/ros2_ws/.venv/bin:$PATH
RUN /usr/bin/python3 -m venv --system-site-packages .venv \
    && pip install --no-cache-dir -r src/dreamzero_ros/requirements/workspace.txt \
        "torch==$TORCH" "torchao==$TORCHAO"

COPY . src/dreamzero_ros
RUN source /opt/ros/jazzy/setup.bash \
    && colcon build --packages-select dreamzero_ros \
    && chown -R ubuntu: build log \
    && chown ubuntu: .

# Fast DDS shares memory only between processes of one user, and this one has the usual id, 1000.
USER ubuntu
ENTRYPOINT ["/bin/bash", "-c", "source /ros2_ws/install/setup.bash && exec \"$@\"", "--"]
CMD ["ros2", "launch", "dreamzero_ros", "policy.launch.py"]
