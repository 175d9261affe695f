# in_frame is an ordinary Vulkan program: it links the loader, and its own shaders are compiled at build time.
find_library(VULKAN_LOADER vulkan)
find_program(GLSL_COMPILER NAMES glslang glslangValidator)
if(NOT VULKAN_LOADER OR NOT GLSL_COMPILER)
  message(STATUS "Leaving out the in_frame example: it needs the Vulkan loader and the glslang command")
  return()
endif()

add_executable(example_in_frame in_frame.c app.c)
foreach(shader draw shade)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/${shader}.comp)
  set(header ${CMAKE_CURRENT_BINARY_DIR}/${shader}_spirv.h)
  add_custom_command(
    OUTPUT ${header} DEPENDS ${source}
    COMMAND ${GLSL_COMPILER} --quiet -V --vn ${shader}_spirv -o ${header} ${source} VERBATIM)
  target_sources(example_in_frame PRIVATE ${header})
endforeach()
target_include_directories(example_in_frame SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(example_in_frame PRIVATE tenon::tenon ${VULKAN_LOADER})
set_target_properties(example_in_frame PROPERTIES OUTPUT_NAME in_frame)
