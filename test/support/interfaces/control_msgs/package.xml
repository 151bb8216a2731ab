<?xml version="1.0"?>
<package format="3">
  <name>control_msgs</name>
  <version>0.0.0</version>
  <description>For our tests alone: the types of ros2_control's package that we use.</description>
  <maintainer email="maintainers@dreamzero-ros.invalid">The dreamzero_ros maintainers</maintainer>
  <license>Apache-2.0</license>
  <member_of_group>rosidl_interface_packages</member_of_group>
</package>
