<?xml version="1.0"?>
<package format="3">
  <name>tf2_msgs</name>
  <version>0.0.0</version>
  <description>For our tests alone: the type of tf2's package that we use.</description>
  <maintainer email="maintainers@dreamzero-ros.invalid">The dreamzero_ros maintainers</maintainer>
  <license>Apache-2.0</license>
  <member_of_group>rosidl_interface_packages</member_of_group>
</package>
