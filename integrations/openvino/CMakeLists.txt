# The OpenVINO plug-in. It needs only Tenon's headers, so this folder also builds by itself:
#   cmake -S integrations/openvino -B build-openvino -DOPENVINO_ROOT=.../site-packages/openvino
cmake_minimum_required(VERSION 3.21)
project(tenon_openvino LANGUAGES C)

set(OPENVINO_ROOT "" CACHE PATH "OpenVINO's folder: that of its Python package, or the runtime/ of an archive")
find_path(OPENVINO_INCLUDE_DIR openvino/c/openvino.h HINTS ${OPENVINO_ROOT}/include)
# The Python package has the library only under its versioned name.
file(GLOB versioned_library ${OPENVINO_ROOT}/libs/libopenvino_c.so.*)
list(TRANSFORM versioned_library REPLACE ".*/" "")
find_library(OPENVINO_C_LIBRARY NAMES openvino_c ${versioned_library} HINTS ${OPENVINO_ROOT}
             PATH_SUFFIXES libs lib lib/intel64)
if(NOT OPENVINO_INCLUDE_DIR OR NOT OPENVINO_C_LIBRARY)
  if(PROJECT_IS_TOP_LEVEL)
    message(FATAL_ERROR "OpenVINO's C API was not found. Set OPENVINO_ROOT.")
  endif()
  message(STATUS "Leaving out the OpenVINO plug-in: set OPENVINO_ROOT to build it")
  return()
endif()

add_library(tenon_openvino MODULE plugin.c arithmetic.c model.c writer.c)
target_include_directories(tenon_openvino PRIVATE ../../include)
target_include_directories(tenon_openvino SYSTEM PRIVATE ${OPENVINO_INCLUDE_DIR})
target_link_libraries(tenon_openvino PRIVATE ${OPENVINO_C_LIBRARY})
set_target_properties(tenon_openvino PROPERTIES C_STANDARD 11 C_VISIBILITY_PRESET hidden
                                                LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
