cmake_minimum_required(VERSION 3.22)
project(control_msgs)

set(needed action_msgs sensor_msgs std_msgs trajectory_msgs)
include(../generate.cmake)
