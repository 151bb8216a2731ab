# Generates every type in the including package's folder. It sets `needed` to its dependencies.
foreach(package IN ITEMS ament_cmake rosidl_default_generators ${needed})
  find_package(${package} REQUIRED)
endforeach()
include(${CMAKE_CURRENT_LIST_DIR}/../../../cmake/repair_wheels.cmake)
file(GLOB types RELATIVE ${PROJECT_SOURCE_DIR} action/* msg/* srv/*)
rosidl_generate_interfaces(${PROJECT_NAME} ${types} DEPENDENCIES ${needed})
ament_package()
