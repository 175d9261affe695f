file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS *.c)
list(FILTER cli_sources EXCLUDE REGEX "/encoding\\.c$")
add_executable(tenon_cli ${cli_sources})
target_include_directories(tenon_cli PRIVATE .)
target_compile_definitions(tenon_cli PRIVATE _POSIX_C_SOURCE=200809L)
target_link_libraries(tenon_cli PRIVATE tenon_file_libraries tenon tenon_common Threads::Threads ${CMAKE_DL_LIBS} m)
set_target_properties(tenon_cli PROPERTIES OUTPUT_NAME tenon RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                           BUILD_RPATH_USE_ORIGIN ON)
