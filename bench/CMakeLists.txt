# Each file in programs/ is a program that measures one thing through the public API.
file(GLOB programs CONFIGURE_DEPENDS programs/*.c)
foreach(source ${programs})
  cmake_path(GET source STEM name)
  add_executable(bench_${name} ${source})
  target_link_libraries(bench_${name} PRIVATE tenon::tenon m)
  set_target_properties(bench_${name} PROPERTIES OUTPUT_NAME ${name})
endforeach()
