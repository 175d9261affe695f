# What a wheel holds besides the library and the command.
if(NOT SKBUILD)
  return()
endif()
# The Python package reads the public headers to learn the library's functions.
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/tenon DESTINATION include COMPONENT python)
if(TARGET tenon_onnxruntime)
  install(TARGETS tenon_onnxruntime LIBRARY DESTINATION lib COMPONENT python)
endif()
