# What `colcon test` runs: every test over DDS, and a few unit tests that show whether
# this machine's libraries give the right values. `make test` runs the others too.
find_package(ament_cmake_pytest REQUIRED)

# Plugins load only by name, because some that come with pip's libraries break Humble's pytest.
# ament would then take pytest for missing, and add no test.
set(ENV{PYTEST_DISABLE_PLUGIN_AUTOLOAD} 1)

set(wanted_unit_tests
  controller_messages goldens images imports middleware_settings profiles recording replay)
list(TRANSFORM wanted_unit_tests REPLACE ".+" "${PROJECT_SOURCE_DIR}/test/unit/test_\\0.py")
file(GLOB dds_tests CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/test/dds/test_*.py")

foreach(test_file IN LISTS dds_tests wanted_unit_tests)
  get_filename_component(test_name "${test_file}" NAME_WE)

  # The installed package is under test, so the source folder is kept off the path. Only test/ is
  # added below, for the package `support`.
  set(pytest_options "-o pythonpath=")
  file(STRINGS "${test_file}" launches REGEX "^@pytest.mark.launch_test")
  if(launches)
    string(APPEND pytest_options " -p launch_testing")
  endif()

  ament_add_pytest_test(${test_name} "${test_file}"
    ENV "PYTEST_ADDOPTS=${pytest_options}" PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
      CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS=1
    APPEND_ENV "PYTHONPATH=${PROJECT_SOURCE_DIR}/test"
    WORKING_DIRECTORY "${PROJECT_BINARY_DIR}"
    TIMEOUT 900
  )
endforeach()
