# What `colcon test` runs: every test file that is about ROS as a whole, and a few that show whether
# this machine's libraries give the right values. `make test` runs the others too.
find_package(ament_cmake_pytest REQUIRED)

# Plugins load only by name, because some that come with pip's libraries break Humble's pytest.
# ament would then take pytest for missing, and add no test.
set(ENV{PYTEST_DISABLE_PLUGIN_AUTOLOAD} 1)

set(also_wanted test_goldens test_images test_imports test_profiles test_recording test_replay)

file(GLOB test_files CONFIGURE_DEPENDS 
  "${PROJECT_SOURCE_DIR}/test/dds/test_*.py" "${PROJECT_SOURCE_DIR}/test/unit/test_*.py")
foreach(test_file IN LISTS test_files)
  get_filename_component(test_name "${test_file}" NAME_WE)
  file(STRINGS "${test_file}" needs_ros REGEX "^pytest.importorskip..(rclpy|launch|control_msgs)")
  if(NOT needs_ros AND NOT test_name IN_LIST also_wanted)
    continue()
  endif()

  # The installed package is under test, so the source folder comes last on the path.
  set(pytest_options "-o pythonpath=")
  file(STRINGS "${test_file}" launches REGEX "^@pytest.mark.launch_test")
  if(launches)
    string(APPEND pytest_options " -p launch_testing")
  endif()

  ament_add_pytest_test(${test_name} "${test_file}"
    ENV "PYTEST_ADDOPTS=${pytest_options}" PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
      CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS=1
    APPEND_ENV "PYTHONPATH=${PROJECT_SOURCE_DIR}"
    WORKING_DIRECTORY "${PROJECT_BINARY_DIR}"
    TIMEOUT 900
  )
endforeach()
