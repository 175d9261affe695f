# The fuzzers, which scripts/fuzz builds with clang. sanitized.cmake builds the programs that replay their corpus.
option(TENON_FUZZ "Build the library with the sanitizers, and libFuzzer programs for its readers; needs clang" OFF)
if(NOT TENON_FUZZ)
  return()
endif()

set(checks address,undefined,float-cast-overflow)
# gcc defines this, and clang may not.
target_compile_definitions(tenon_internal PUBLIC __SANITIZE_ADDRESS__=1)
target_compile_options(tenon_internal PUBLIC -fsanitize=fuzzer-no-link,${checks} -fno-sanitize-recover=all
                                             -fno-omit-frame-pointer -O1 -gline-tables-only)
# To trace arithmetic would slow the search and teach it nothing.
file(GLOB_RECURSE arithmetic src/units/cpu/portable/*.c src/units/cpu/fast/*.c src/base/hash.c src/base/convert.c src/base/arena.c)
set_property(SOURCE ${arithmetic} APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)

include(tests/fuzz/harnesses.cmake)
add_library(fuzz_support STATIC ${fuzz_support_sources})
tenon_fuzz_support(fuzz_support)
foreach(source ${fuzz_harnesses})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source} tests/fuzz/harness.c)
  target_link_libraries(${name} PRIVATE fuzz_support)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer,${checks})
endforeach()
