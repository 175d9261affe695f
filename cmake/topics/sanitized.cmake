# The test programs that need a sanitizer. Their objects take the place of those in the library's archive.
if(NOT TENON_BUILD_TESTS OR CMAKE_CROSSCOMPILING OR WIN32)
  return()
endif()
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

function(tenon_sanitized_objects name sanitizer level)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${ARGN} tests/support/api.c)
  add_dependencies(${name} tenon_internal)
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF) # or each file would be linted again
  target_include_directories(${name} PRIVATE $<TARGET_PROPERTY:tenon_internal,INCLUDE_DIRECTORIES> PUBLIC tests/support)
  target_compile_definitions(${name} PUBLIC EXAMPLES="${PROJECT_SOURCE_DIR}/examples")
  target_compile_options(${name} PUBLIC -fsanitize=${sanitizer} -fno-omit-frame-pointer ${level})
  # A sanitizer calls dlopen for the program, and only the older kind of search path holds for that call.
  target_link_options(${name} PUBLIC -fsanitize=${sanitizer} LINKER:--disable-new-dtags)
  target_link_libraries(${name} PUBLIC tenon_internal PkgConfig::CMOCKA)
endfunction()

function(tenon_sanitized_program name objects)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE ${objects})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endfunction()

# The code that owns objects.
set(checks address,undefined,float-cast-overflow)
file(GLOB_RECURSE owners CONFIGURE_DEPENDS src/runtime/*.c src/frontend/builder/*.c src/formats/*.c src/tools/*.c)
file(GLOB owners_below CONFIGURE_DEPENDS src/units/vulkan/*.c src/units/vulkan/spirv/*.c src/base/thread.c
     src/base/share.c)
list(REMOVE_ITEM owners_below ${unwanted_sources})
tenon_sanitized_objects(checked_owners ${checks} -O0 ${owners} ${owners_below})

file(GLOB scenes CONFIGURE_DEPENDS tests/robustness/lifetimes/*.c)
tenon_sanitized_program(lifetimes checked_owners ${scenes})

# With the code that reads files and compiles them, these replay the fuzzers' corpus.
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  include(tests/fuzz/harnesses.cmake)
  file(GLOB_RECURSE readers CONFIGURE_DEPENDS src/frontend/onnx/*.c src/ir/*.c src/compiler/*.c src/plan/*.c)
  file(GLOB readers_below CONFIGURE_DEPENDS src/base/*.c)
  list(REMOVE_ITEM readers_below ${owners_below})
  add_library(checked_readers OBJECT EXCLUDE_FROM_ALL ${readers} ${readers_below})
  add_library(replay_support STATIC EXCLUDE_FROM_ALL ${fuzz_support_sources} tests/fuzz/replay.c tests/fuzz/harness.c)
  tenon_fuzz_support(replay_support)
  target_include_directories(checked_readers PRIVATE $<TARGET_PROPERTY:tenon_internal,INCLUDE_DIRECTORIES>)
  foreach(part checked_readers replay_support)
    add_dependencies(${part} tenon_internal)
    target_compile_options(${part} PRIVATE $<TARGET_PROPERTY:checked_owners,INTERFACE_COMPILE_OPTIONS>)
  endforeach()
  set_target_properties(checked_readers PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  foreach(source ${fuzz_harnesses})
    string(REGEX REPLACE ".*/fuzz_(.*)\\.c" "replay_\\1" name ${source})
    tenon_sanitized_program(${name} "replay_support;checked_owners;checked_readers" ${source})
  endforeach()
endif()

# The rest of the programs but `failures` are for scripts/check_reliability.
file(GLOB sweep CONFIGURE_DEPENDS tests/robustness/failures/*.c)
tenon_sanitized_program(failures checked_owners ${sweep})
tenon_sanitized_program(failures_in_arenas checked_owners EXCLUDE_FROM_ALL ${sweep} src/base/arena.c)
set_target_properties(failures_in_arenas PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
foreach(program failures failures_in_arenas)
  add_dependencies(${program} test_plugin)
  target_compile_definitions(${program} PRIVATE PLUGIN="$<TARGET_FILE:test_plugin>")
  foreach(name malloc calloc realloc aligned_alloc free pread pthread_create vulkan_load)
    target_link_options(${program} PRIVATE LINKER:--wrap=${name})
  endforeach()
endforeach()

tenon_sanitized_objects(raced_library thread "-O1;-g1" ${library_sources})
tenon_sanitized_program(races raced_library EXCLUDE_FROM_ALL tests/runtime/test_api_load.c)
