cmake_minimum_required(VERSION 3.21)
project(tenon VERSION 0.1.0 LANGUAGES C CXX)

option(TENON_WARNINGS_AS_ERRORS "Treat compiler warnings as errors" OFF)
option(TENON_BUILD_CLI "Build the tenon command" ${PROJECT_IS_TOP_LEVEL})
option(TENON_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(TENON_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
                    -Wno-missing-field-initializers $<$<BOOL:${TENON_WARNINGS_AS_ERRORS}>:-Werror>)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(glslang CONFIG REQUIRED)
pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET libprotobuf-c)
find_path(VULKAN_INCLUDE_DIR vulkan/vulkan_core.h REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
file(GLOB_RECURSE shader_templates CONFIGURE_DEPENDS src/*.glsl include/*.glsl)
foreach(template ${shader_templates})
  get_filename_component(name ${template} NAME_WE)
  set(embedded ${CMAKE_CURRENT_BINARY_DIR}/generated/glsl_${name}.c)
  add_custom_command(
    OUTPUT ${embedded} DEPENDS ${template} cmake/embed.cmake
    COMMAND ${CMAKE_COMMAND} -DINPUT=${template} -DOUTPUT=${embedded} -DNAME=glsl_${name}
            -P ${CMAKE_CURRENT_SOURCE_DIR}/cmake/embed.cmake VERBATIM)
  list(APPEND library_sources ${embedded})
endforeach()

# The unit tests link this archive, to reach what the shared library hides.
add_library(tenon_internal STATIC ${library_sources})
target_include_directories(tenon_internal PUBLIC include src)
target_include_directories(tenon_internal SYSTEM PUBLIC ${VULKAN_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})
target_link_libraries(tenon_internal PUBLIC glslang::glslang glslang::glslang-default-resource-limits
                      PkgConfig::PROTOBUF_C Threads::Threads ${CMAKE_DL_LIBS} m)
if(NOT glslang_VERSION VERSION_GREATER_EQUAL 15)
  target_link_libraries(tenon_internal PUBLIC glslang::SPIRV) # since merged into glslang
endif()

include(cmake/onnx.cmake)
set_source_files_properties(src/runtime/object.c PROPERTIES COMPILE_DEFINITIONS TENON_VERSION="${PROJECT_VERSION}")

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/cmake/exports.map)
add_library(tenon SHARED $<TARGET_OBJECTS:tenon_internal>)
add_library(tenon::tenon ALIAS tenon)
target_include_directories(tenon PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_include_directories(tenon SYSTEM INTERFACE ${VULKAN_INCLUDE_DIR})
target_link_libraries(tenon PRIVATE $<TARGET_PROPERTY:tenon_internal,INTERFACE_LINK_LIBRARIES>)
target_link_options(tenon PRIVATE LINKER:--version-script=${exports})
set_target_properties(tenon PROPERTIES LINK_DEPENDS ${exports} LINKER_LANGUAGE C BUILD_RPATH_USE_ORIGIN ON)

if(TENON_BUILD_CLI)
  add_subdirectory(cli)
endif()
if(TENON_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(TENON_BUILD_TESTS)
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()

file(GLOB integrations CONFIGURE_DEPENDS integrations/*/CMakeLists.txt)
foreach(integration ${integrations})
  cmake_path(GET integration PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
file(GLOB topics CONFIGURE_DEPENDS cmake/topics/*.cmake)
foreach(topic ${topics})
  include(${topic})
endforeach()
