# The upscaler is an ordinary Vulkan program, whose own shaders are compiled at build time.
find_library(VULKAN_LOADER vulkan)
find_program(GLSL_COMPILER NAMES glslang glslangValidator)
pkg_check_modules(UPSCALER IMPORTED_TARGET GLOBAL glfw3 libpng)
if(NOT VULKAN_LOADER OR NOT GLSL_COMPILER OR NOT UPSCALER_FOUND)
  message(STATUS "Leaving out the upscaler example: it needs the Vulkan loader, GLFW, libpng and the glslang command")
  return()
endif()

add_library(upscaler_parts OBJECT gpu.c network.c passes.c)
foreach(shader scene.vert scene.frag overlay.vert overlay.frag)
  string(REPLACE . _ name ${shader})
  set(header ${CMAKE_CURRENT_BINARY_DIR}/${name}.h)
  add_custom_command(
    OUTPUT ${header} DEPENDS ${shader}
    COMMAND ${GLSL_COMPILER} --quiet -V --vn ${name} -o ${header} ${CMAKE_CURRENT_SOURCE_DIR}/${shader} VERBATIM)
  target_sources(upscaler_parts PRIVATE ${header})
endforeach()
target_include_directories(upscaler_parts SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(upscaler_parts PRIVATE tenon::tenon)

add_library(upscaler_main OBJECT upscaler.c screen.c)
target_compile_definitions(upscaler_main PRIVATE WEIGHTS="${CMAKE_CURRENT_SOURCE_DIR}/weights.bin")
target_link_libraries(upscaler_main PRIVATE tenon::tenon PkgConfig::UPSCALER)

add_executable(example_upscaler $<TARGET_OBJECTS:upscaler_main> $<TARGET_OBJECTS:upscaler_parts>)
target_link_libraries(example_upscaler PRIVATE tenon::tenon PkgConfig::UPSCALER ${VULKAN_LOADER} m)
set_target_properties(example_upscaler PROPERTIES OUTPUT_NAME upscaler)

add_executable(example_upscaler_train train.c $<TARGET_OBJECTS:upscaler_parts>)
target_link_libraries(example_upscaler_train PRIVATE tenon::tenon ${VULKAN_LOADER} m)
set_target_properties(example_upscaler_train PROPERTIES OUTPUT_NAME upscaler_train)
