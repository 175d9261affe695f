if(TENON_BUILD_TESTS AND NOT WIN32)
  add_dependencies(test_api_descriptions test_plugin)
  target_compile_definitions(test_api_descriptions PRIVATE PLUGIN="$<TARGET_FILE:test_plugin>"
                                                           EXAMPLES="${PROJECT_SOURCE_DIR}/examples")
endif()
