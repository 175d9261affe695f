# Each example is a folder, and all their programs are built into this one.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
file(GLOB examples CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(example ${examples})
  cmake_path(GET example PARENT_PATH folder)
  cmake_path(GET folder FILENAME name)
  add_subdirectory(${name} ${name}.build)
endforeach()
