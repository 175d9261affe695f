# Needs only ONNX Runtime's headers: the library that loads the plug-in hands it every function.
option(TENON_BUILD_ONNXRUNTIME "Build the ONNX Runtime plug-in, if its headers are found" ${PROJECT_IS_TOP_LEVEL})
if(NOT TENON_BUILD_ONNXRUNTIME OR WIN32)
  return()
endif()
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_ep_c_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session)
if(NOT ONNXRUNTIME_INCLUDE_DIR)
  message(STATUS "Leaving out the ONNX Runtime plug-in: it needs the headers of version 1.23 or later")
  return()
endif()
find_package(Threads REQUIRED)

add_library(tenon_onnxruntime MODULE claim.c device_pass.c memory.c model.c part.c pipelines.c provider.c task.c)
target_include_directories(tenon_onnxruntime SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR}
                           $<TARGET_PROPERTY:tenon_internal,INTERFACE_SYSTEM_INCLUDE_DIRECTORIES>) # for xxhash.h
target_link_libraries(tenon_onnxruntime PRIVATE tenon::tenon tenon_common Threads::Threads)
set_target_properties(tenon_onnxruntime PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                      BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH $ORIGIN)
include(GNUInstallDirs)
install(TARGETS tenon_onnxruntime LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
