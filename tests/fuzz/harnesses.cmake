# What the fuzzers and the programs that replay their corpus share. Each fuzz_*.c here is a harness.
file(GLOB fuzz_harnesses CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/fuzz_*.c)
file(GLOB_RECURSE fuzz_support_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c ${PROJECT_SOURCE_DIR}/cli/*.c)
list(FILTER fuzz_support_sources EXCLUDE REGEX "/(fuzz_[^/]*|harness|replay|main|encoding)\\.c$")

function(tenon_fuzz_support target)
  target_compile_definitions(${target} PUBLIC _POSIX_C_SOURCE=200809L)
  target_compile_definitions(${target} PRIVATE resample=resample_image) # the library has a hidden one of that name
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR}/cli)
  target_include_directories(${target} SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated/schema)
  target_link_libraries(${target} PUBLIC tenon_file_libraries tenon_internal)
  target_link_options(${target} PUBLIC LINKER:--wrap=_Exit)
endfunction()
