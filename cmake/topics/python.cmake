# The Python package reads the public headers to learn the library's functions, so a wheel holds them.
if(SKBUILD)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/tenon DESTINATION include COMPONENT python)
endif()
