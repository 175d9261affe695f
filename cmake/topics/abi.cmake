if(NOT TENON_BUILD_TESTS OR WIN32)
  return()
endif()

# A program and a plug-in that see the first release's headers in place of today's.
add_executable(v1_program tests/project/abi/v1/program.c tests/project/abi/v1/own_vulkan.c)
target_link_libraries(v1_program PRIVATE tenon::tenon)
add_library(v1_plugin MODULE tests/project/abi/v1/plugin.c)
foreach(target v1_program v1_plugin)
  target_include_directories(${target} BEFORE PRIVATE tests/project/abi/v1)
endforeach()

add_dependencies(test_api_descriptions v1_plugin)
target_compile_definitions(test_api_descriptions PRIVATE PLUGIN="$<TARGET_FILE:v1_plugin>"
                                                         EXAMPLES="${PROJECT_SOURCE_DIR}/examples")
