cmake_minimum_required(VERSION 3.21)
project(tenon VERSION 0.1.0 LANGUAGES C CXX)

option(TENON_WARNINGS_AS_ERRORS "Treat compiler warnings as errors" OFF)
option(TENON_WITH_COMPILER "Include the shader compiler. Without it, the library runs packages." ON)
option(TENON_BUILD_CLI "Build the tenon command" ${PROJECT_IS_TOP_LEVEL})
option(TENON_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(TENON_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TENON_INSTALL "Add the rules for cmake --install" ${PROJECT_IS_TOP_LEVEL})

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
                    -Wno-missing-field-initializers $<$<BOOL:${TENON_WARNINGS_AS_ERRORS}>:-Werror>)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
# A file in a folder named windows/ stands in for the one of its name in the folder above.
file(GLOB windows_sources src/base/windows/*.c src/base/common/windows/*.c)
if(WIN32)
  list(TRANSFORM windows_sources REPLACE "/windows/([^/]*)$" "/\\1" OUTPUT_VARIABLE unwanted_sources)
  add_compile_definitions(__USE_MINGW_ANSI_STDIO _FILE_OFFSET_BITS=64)
  # GCC spills AVX registers as if the stack were aligned to 32 bytes, which on Windows it is not.
  add_compile_options($<$<C_COMPILER_ID:GNU>:-Wa,-muse-unaligned-vector-move>)
else()
  set(unwanted_sources ${windows_sources})
endif()
if(TENON_WITH_COMPILER)
  list(APPEND unwanted_sources ${PROJECT_SOURCE_DIR}/src/units/vulkan/spirv/no_compiler.c)
else()
  list(APPEND unwanted_sources ${PROJECT_SOURCE_DIR}/src/units/vulkan/spirv/glslang.c)
endif()
list(REMOVE_ITEM library_sources ${unwanted_sources})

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

# What the command and the plug-ins share with the library. It calls nothing else of the library's.
file(GLOB_RECURSE common_sources CONFIGURE_DEPENDS src/base/common/*.c)
list(REMOVE_ITEM common_sources ${unwanted_sources})
add_library(tenon_common STATIC EXCLUDE_FROM_ALL ${common_sources})
target_include_directories(tenon_common PUBLIC src)
target_link_libraries(tenon_common PUBLIC ${CMAKE_DL_LIBS})
set_target_properties(tenon_common PROPERTIES EXPORT_COMPILE_COMMANDS OFF) # or each file would be linted again

include(cmake/onnx.cmake)
set_source_files_properties(src/runtime/objects/object.c PROPERTIES COMPILE_DEFINITIONS TENON_VERSION="${PROJECT_VERSION}")

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/cmake/exports.map)
add_library(tenon SHARED $<TARGET_OBJECTS:tenon_internal>)
add_library(tenon::tenon ALIAS tenon)
target_include_directories(tenon PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(tenon PRIVATE $<TARGET_PROPERTY:tenon_internal,INTERFACE_LINK_LIBRARIES>)
target_link_options(tenon PRIVATE LINKER:--version-script=${exports})
set_target_properties(tenon PROPERTIES LINK_DEPENDS ${exports} LINKER_LANGUAGE C BUILD_RPATH_USE_ORIGIN ON)
if(WIN32)
  set_target_properties(tenon PROPERTIES PREFIX "")
endif()
# The soname stays whatever the version, as the ABI does. A wheel can't hold links, so there the library has one name.
if(NOT SKBUILD)
  set_target_properties(tenon PROPERTIES SOVERSION 0)
endif()
include(cmake/dependencies.cmake)
target_include_directories(tenon SYSTEM INTERFACE $<BUILD_INTERFACE:${VULKAN_INCLUDE_DIR}>)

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
include(cmake/install.cmake)
