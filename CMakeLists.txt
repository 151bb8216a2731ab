cmake_minimum_required(VERSION 3.22)
project(dreamzero_ros)

option(INSTALL_PYTHON_SOURCE "Off when pip installs the Python source itself" ON)

find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(action_msgs REQUIRED)
find_package(builtin_interfaces REQUIRED)
find_package(std_msgs REQUIRED)

include(cmake/repair_wheels.cmake)

rosidl_generate_interfaces(${PROJECT_NAME}
  msg/ActionChunk.msg
  msg/ChunkInfo.msg
  msg/ChunkReceipt.msg
  msg/Event.msg
  msg/MotionStatus.msg
  msg/PolicyStatus.msg
  msg/Surprise.msg
  action/ExecuteInstruction.action
  DEPENDENCIES action_msgs builtin_interfaces std_msgs
)

set(no_bytecode PATTERN __pycache__ EXCLUDE PATTERN *.pyc EXCLUDE)
install(PROGRAMS scripts/dreamzero DESTINATION lib/${PROJECT_NAME})
install(DIRECTORY config launch DESTINATION share/${PROJECT_NAME} ${no_bytecode})

if(BUILD_TESTING)
  include(test/colcon.cmake)
endif()

ament_export_dependencies(rosidl_default_runtime)
ament_package()

# This must come last, so that our __init__.py replaces the empty one of the generated package.
# Since ament_cmake_python 2.8.7 (Lyrical), it is ament_package() that installs that package.
# ament_python_install_package cannot be used: before 2.8.7 it refuses a name's second use.
if(INSTALL_PYTHON_SOURCE)
  ament_get_python_install_dir(python_folder)
  install(DIRECTORY dreamzero_ros DESTINATION "${python_folder}" ${no_bytecode})
endif()
