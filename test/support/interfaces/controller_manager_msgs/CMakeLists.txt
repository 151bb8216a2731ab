cmake_minimum_required(VERSION 3.22)
project(controller_manager_msgs)

set(needed service_msgs)
include(../generate.cmake)
