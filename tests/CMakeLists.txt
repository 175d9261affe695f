pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# Each */test_*.c is a program. The C files in support/ are what they share.
file(GLOB test_programs CONFIGURE_DEPENDS */test_*.c)
file(GLOB test_support CONFIGURE_DEPENDS support/*.c)
add_library(test_support OBJECT ${test_support})
target_include_directories(test_support PUBLIC support)
target_link_libraries(test_support PUBLIC tenon_internal PkgConfig::CMOCKA)
foreach(source ${test_programs})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
endforeach()

set_source_files_properties(support/api.c PROPERTIES COMPILE_DEFINITIONS EXAMPLES="${PROJECT_SOURCE_DIR}/examples")
# Counts the library's allocations. The driver's are left alone.
target_link_options(test_api_allocation PRIVATE
                    LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc)
