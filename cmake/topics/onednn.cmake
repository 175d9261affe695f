# The cpu unit loads oneDNN as it runs, so the build needs only the headers, of a build for the caller's own threads.
option(TENON_WITH_ONEDNN "Run the cpu unit's products on oneDNN, if its headers are found" ON)
find_path(ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl_threadpool_iface.hpp)
set(onednn_is_usable "")
if(TENON_WITH_ONEDNN AND ONEDNN_INCLUDE_DIR)
  file(STRINGS ${ONEDNN_INCLUDE_DIR}/oneapi/dnnl/dnnl_threadpool_iface.hpp onednn_is_usable REGEX "virtual void wait")
endif()

if(onednn_is_usable)
  add_library(tenon_onednn_pool OBJECT src/units/cpu/fast/onednn_pool.cpp)
  set_target_properties(tenon_onednn_pool PROPERTIES COMPILE_OPTIONS "-Wall;-Wextra;-fno-exceptions;-fno-rtti"
                        CXX_STANDARD 11 CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_include_directories(tenon_onednn_pool PRIVATE src)
  target_include_directories(tenon_onednn_pool SYSTEM PRIVATE ${ONEDNN_INCLUDE_DIR})
  target_sources(tenon_internal PRIVATE $<TARGET_OBJECTS:tenon_onednn_pool>)
  target_sources(tenon PRIVATE $<TARGET_OBJECTS:tenon_onednn_pool>)
  target_link_libraries(tenon_internal PUBLIC stdc++)
  target_include_directories(tenon_internal SYSTEM PRIVATE ${ONEDNN_INCLUDE_DIR})
  set_source_files_properties(src/units/cpu/fast/onednn.c src/units/cpu/fast/product.c
                              src/units/cpu/fast/product_code.c PROPERTIES COMPILE_DEFINITIONS TENON_ONEDNN)
else()
  message(STATUS "Without oneDNN, the cpu unit's products run on the portable kernels")
endif()
