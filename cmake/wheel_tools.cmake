# pip can't install the headers and tools that the build needs. Where the system lacks them, they come from
# conda-forge as they do for `make`, if that can be done. Nothing is ever installed as root from here.
find_program(wheel_generator protoc-gen-c NO_CACHE)
find_path(wheel_headers xxhash.h NO_CACHE)
if(wheel_generator AND wheel_headers)
  return()
endif()

set(wheel_scripts ${CMAKE_CURRENT_LIST_DIR}/../scripts)
execute_process(COMMAND bash -c [[. "$0/common.sh" && [ -n "$conda_tool" ] && "$0/setup" && printf %s "$conda_prefix"]]
                        ${wheel_scripts} OUTPUT_VARIABLE wheel_prefix)
if(NOT wheel_prefix)
  message(FATAL_ERROR "Building Tenon needs micromamba, or the packages that scripts/packages/ lists for your "
                      "distribution. See docs/building.md.")
endif()
list(APPEND CMAKE_PREFIX_PATH ${wheel_prefix})
set(ENV{PKG_CONFIG_PATH} ${wheel_prefix}/lib/pkgconfig:$ENV{PKG_CONFIG_PATH})
