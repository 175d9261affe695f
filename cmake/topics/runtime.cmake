# For the tests: runtime/libtenon.so, the library as TENON_WITH_COMPILER=OFF makes it, from the objects that are at hand.
if(NOT TENON_BUILD_TESTS OR NOT TENON_WITH_COMPILER)
  return()
endif()

get_target_property(runtime_objects tenon SOURCES)
add_library(tenon_runtime SHARED "$<FILTER:${runtime_objects},EXCLUDE,/spirv/glslang\\.c>" src/units/vulkan/spirv/no_compiler.c)
target_include_directories(tenon_runtime PRIVATE $<TARGET_PROPERTY:tenon_internal,INTERFACE_INCLUDE_DIRECTORIES>)
get_target_property(runtime_libraries tenon_internal INTERFACE_LINK_LIBRARIES)
list(FILTER runtime_libraries EXCLUDE REGEX glslang)
target_link_libraries(tenon_runtime PRIVATE ${runtime_libraries})
target_link_options(tenon_runtime PRIVATE LINKER:--version-script=${exports},--no-undefined)
set_target_properties(tenon_runtime PROPERTIES OUTPUT_NAME tenon SOVERSION 0 LINKER_LANGUAGE C
                                               LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/runtime)
