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
  if(NOT TENON_STATIC_DEPENDENCIES) # which has the C++ runtime already
    target_link_libraries(tenon_internal PUBLIC stdc++)
  endif()
  target_include_directories(tenon_internal SYSTEM PRIVATE ${ONEDNN_INCLUDE_DIR})
  set_source_files_properties(src/units/cpu/fast/onednn.c src/units/cpu/fast/product.c
                              src/units/cpu/fast/product_code.c PROPERTIES COMPILE_DEFINITIONS TENON_ONEDNN)
else()
  message(STATUS "Without oneDNN, the cpu unit's products run on the portable kernels")
endif()

# PyPI has no oneDNN for the caller's own threads, so a wheel holds the one that it was built with. It takes a name of
# its own, since a framework in the same process may have loaded another build.
if(SKBUILD AND onednn_is_usable AND CMAKE_SYSTEM_NAME STREQUAL Linux)
  find_library(ONEDNN_LIBRARY dnnl HINTS ${ONEDNN_INCLUDE_DIR}/../lib REQUIRED)
  find_program(PATCHELF patchelf REQUIRED)
  file(REAL_PATH ${ONEDNN_LIBRARY} onednn_file)
  set(onednn_name libtenon_onednn.so)
  set(onednn_copy ${PROJECT_BINARY_DIR}/${onednn_name})
  add_library(tenon_onednn_runtime SHARED cmake/onednn_runtime.c)
  target_link_libraries(tenon_onednn_runtime PRIVATE stdc++)
  add_custom_command(
    TARGET tenon_onednn_runtime POST_BUILD
    COMMAND ${CMAKE_STRIP} -o ${onednn_copy} ${onednn_file}
    COMMAND ${PATCHELF} --replace-needed libstdc++.so.6 $<TARGET_FILE_NAME:tenon_onednn_runtime> ${onednn_copy}
    COMMAND ${PATCHELF} --set-soname ${onednn_name} ${onednn_copy}
    COMMAND ${PATCHELF} --set-rpath $ORIGIN ${onednn_copy} VERBATIM)
  set_property(SOURCE src/units/cpu/fast/onednn.c APPEND PROPERTY COMPILE_DEFINITIONS LIBRARY="${onednn_name}")
  set_property(TARGET tenon APPEND PROPERTY INSTALL_RPATH $ORIGIN)
  install(TARGETS tenon_onednn_runtime LIBRARY DESTINATION lib COMPONENT python)
  install(FILES ${onednn_copy} DESTINATION lib COMPONENT python)
  install(DIRECTORY ${ONEDNN_INCLUDE_DIR}/../share/doc/dnnl DESTINATION share/doc/tenon COMPONENT python)
endif()
