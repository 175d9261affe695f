# The application that the tests and the benchmark of shader networks draw with.
if(TENON_BUILD_TESTS)
  find_library(VULKAN_LOADER NAMES vulkan vulkan-1 REQUIRED)
  add_executable(run_shader tests/support/tools/run_shader.c)
  target_link_libraries(run_shader PRIVATE tenon_internal ${VULKAN_LOADER})
endif()
