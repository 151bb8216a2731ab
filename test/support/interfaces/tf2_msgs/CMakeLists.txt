cmake_minimum_required(VERSION 3.22)
project(tf2_msgs)

set(needed geometry_msgs)
include(../generate.cmake)
