<?xml version="1.0"?>
<robot name="demo_arm">
  <material name="white"><color rgba="0.96 0.96 0.96 1"/></material>
  <material name="yellow"><color rgba="1 0.84 0.12 1"/></material>

  <link name="base">
    <visual>
      <origin xyz="0 0 0.11"/>
      <geometry><box size="0.06 0.06 0.22"/></geometry>
      <material name="white"/>
    </visual>
    <collision>
      <origin xyz="0 0 0.11"/>
      <geometry><box size="0.06 0.06 0.22"/></geometry>
    </collision>
  </link>
  <link name="upper_arm">
    <visual>
      <origin xyz="0.14 0 0"/>
      <geometry><box size="0.30 0.03 0.03"/></geometry>
      <material name="white"/>
    </visual>
    <collision>
      <origin xyz="0.14 0 0"/>
      <geometry><box size="0.30 0.03 0.03"/></geometry>
    </collision>
  </link>
  <link name="forearm">
    <visual>
      <origin xyz="0.13 0 0"/>
      <geometry><box size="0.28 0.025 0.02"/></geometry>
      <material name="white"/>
    </visual>
    <collision>
      <origin xyz="0.13 0 0"/>
      <geometry><box size="0.28 0.025 0.02"/></geometry>
    </collision>
  </link>
  <link name="fingertip">
    <visual>
      <origin xyz="0 0 0.09"/>
      <geometry><box size="0.02 0.02 0.18"/></geometry>
      <material name="yellow"/>
    </visual>
    <collision>
      <origin xyz="0 0 0.09"/>
      <geometry><box size="0.02 0.02 0.18"/></geometry>
    </collision>
  </link>

  <joint name="shoulder" type="revolute">
    <parent link="base"/>
    <child link="upper_arm"/>
    <origin xyz="0 0 0.225"/>
    <axis xyz="0 0 1"/>
    <limit lower="-2.8" upper="1.5" velocity="1.5" effort="10"/>
  </joint>
  <joint name="elbow" type="revolute">
    <parent link="upper_arm"/>
    <child link="forearm"/>
    <origin xyz="0.28 0 -0.025"/>
    <axis xyz="0 0 1"/>
    <limit lower="0.2" upper="2.9" velocity="1.5" effort="10"/>
  </joint>
  <joint name="lift" type="prismatic">
    <parent link="forearm"/>
    <child link="fingertip"/>
    <origin xyz="0.26 0 -0.05"/>
    <axis xyz="0 0 -1"/>
    <limit lower="0" upper="0.14" velocity="0.3" effort="10"/>
  </joint>
</robot>
