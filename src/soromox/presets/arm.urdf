<?xml version="1.0"?>
<!-- The rigid arm of `presets.wrist_mounted_arm`. It stands upright when all its angles are zero. -->
<robot name="arm">
  <link name="base">
    <inertial><origin xyz="0 0 0.04"/><mass value="3"/><inertia ixx="0.005" iyy="0.005" izz="0.007" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="0 0 0.04"/><geometry><cylinder radius="0.07" length="0.08"/></geometry></visual>
  </link>
  <link name="shoulder">
    <inertial><origin xyz="0 0 0.06"/><mass value="2"/><inertia ixx="0.003" iyy="0.003" izz="0.002" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="0 0 0.06"/><geometry><cylinder radius="0.045" length="0.12"/></geometry></visual>
  </link>
  <link name="upper_arm">
    <inertial><origin xyz="0 0 0.15"/><mass value="2"/><inertia ixx="0.016" iyy="0.016" izz="0.0012" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="0 0 0.15"/><geometry><cylinder radius="0.035" length="0.3"/></geometry></visual>
    <visual><geometry><sphere radius="0.052"/></geometry></visual>
  </link>
  <link name="forearm">
    <inertial><origin xyz="0 0 0.125"/><mass value="1.2"/><inertia ixx="0.0065" iyy="0.0065" izz="0.0005" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="0 0 0.125"/><geometry><cylinder radius="0.028" length="0.25"/></geometry></visual>
    <visual><geometry><sphere radius="0.044"/></geometry></visual>
  </link>
  <link name="wrist">
    <inertial><origin xyz="0 0 0.03"/><mass value="0.4"/><inertia ixx="0.0002" iyy="0.0002" izz="0.00012" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="0 0 0.03"/><geometry><cylinder radius="0.024" length="0.06"/></geometry></visual>
    <visual><geometry><sphere radius="0.034"/></geometry></visual>
  </link>
  <link name="flange"/>

  <joint name="pan" type="revolute">
    <parent link="base"/><child link="shoulder"/><origin xyz="0 0 0.08"/><axis xyz="0 0 1"/>
    <limit lower="-3.1" upper="3.1" effort="100" velocity="3"/>
  </joint>
  <joint name="lift" type="revolute">
    <parent link="shoulder"/><child link="upper_arm"/><origin xyz="0 0 0.12"/><axis xyz="0 1 0"/>
    <limit lower="-2" upper="2" effort="100" velocity="3"/>
  </joint>
  <joint name="elbow" type="revolute">
    <parent link="upper_arm"/><child link="forearm"/><origin xyz="0 0 0.3"/><axis xyz="0 1 0"/>
    <limit lower="-2.5" upper="2.5" effort="50" velocity="3"/>
  </joint>
  <joint name="pitch" type="revolute">
    <parent link="forearm"/><child link="wrist"/><origin xyz="0 0 0.25"/><axis xyz="0 1 0"/>
    <limit lower="-2" upper="2" effort="20" velocity="3"/>
  </joint>
  <joint name="tool" type="fixed">
    <parent link="wrist"/><child link="flange"/><origin xyz="0 0 0.06"/>
  </joint>
</robot>
