<?xml version="1.0" encoding="UTF-8"?>
<!--
  Fast DDS's default shared memory holds 512 kB, less than one 720p image, so best-effort
  cameras lose frames. Set FASTRTPS_DEFAULT_PROFILES_FILE (from Kilted on,
  FASTDDS_DEFAULT_PROFILES_FILE) to this file for the camera drivers and for the policy node. Each
  process then takes 64 MB of /dev/shm.
-->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id>
      <type>SHM</type>
      <segment_size>67108864</segment_size>
      <maxMessageSize>16777216</maxMessageSize>
    </transport_descriptor>
    <transport_descriptor>
      <transport_id>udp</transport_id>
      <type>UDPv4</type>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_images" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_shared_memory</transport_id>
        <transport_id>udp</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
