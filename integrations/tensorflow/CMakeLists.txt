# Needs nothing of TensorFlow's to build: abi.h declares what the plug-in uses, and it looks the functions up.
option(TENON_BUILD_TENSORFLOW "Build the TensorFlow plug-in" ${PROJECT_IS_TOP_LEVEL})
if(NOT TENON_BUILD_TENSORFLOW OR NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  return()
endif()
find_package(Threads REQUIRED)

add_library(tenon_tensorflow MODULE pass.c plugin.c)
target_link_libraries(tenon_tensorflow PRIVATE tenon::tenon Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(tenon_tensorflow PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                      BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH $ORIGIN)

# TensorFlow looks in each folder on Python's path that has "site-packages" in its name.
add_library(tenon_tensorflow_loader MODULE loader.c)
target_link_libraries(tenon_tensorflow_loader PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(tenon_tensorflow_loader PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/site-packages/tensorflow-plugins)
add_dependencies(tenon_tensorflow tenon_tensorflow_loader)

if(SKBUILD)
  install(TARGETS tenon_tensorflow LIBRARY DESTINATION lib COMPONENT python)
  install(TARGETS tenon_tensorflow_loader LIBRARY DESTINATION ${SKBUILD_PLATLIB_DIR}/tensorflow-plugins COMPONENT python)
endif()
