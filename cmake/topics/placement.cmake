if(TENON_BUILD_CLI)
  set(page ${PROJECT_SOURCE_DIR}/cli/report/explain_page.html)
  set(embedded ${PROJECT_BINARY_DIR}/generated/explain_page.c)
  add_custom_command(
    OUTPUT ${embedded} DEPENDS ${page} cmake/embed.cmake
    COMMAND ${CMAKE_COMMAND} -DINPUT=${page} -DOUTPUT=${embedded} -DNAME=explain_page
            -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake VERBATIM)
  add_library(tenon_explain_page OBJECT ${embedded})
  target_link_libraries(tenon_cli PRIVATE tenon_explain_page)
endif()

# A plug-in for the tests, and the same with the wrong version.
if(TENON_BUILD_TESTS)
  foreach(name test_plugin outdated_plugin)
    add_library(${name} MODULE tests/support/plugin/test_plugin.c)
    target_link_libraries(${name} PRIVATE tenon::tenon m)
    target_compile_definitions(${name} PRIVATE _POSIX_C_SOURCE=200809L)
  endforeach()
  target_compile_definitions(outdated_plugin PRIVATE CLAIMED_VERSION=0)
endif()
