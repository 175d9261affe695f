# The Python package learns the library's functions and structs from a cffi module that lies beside the library.
if(NOT PROJECT_IS_TOP_LEVEL)
  return()
elseif(SKBUILD)
  set(TENON_PYTHON ${Python_EXECUTABLE})
else()
  find_program(TENON_PYTHON python3 HINTS /usr/bin DOC "A Python that has cffi")
  execute_process(COMMAND ${TENON_PYTHON} -c "import cffi" RESULT_VARIABLE lacks_cffi ERROR_QUIET)
  if(lacks_cffi)
    message(WARNING "${TENON_PYTHON} has no cffi, so the Python package can't use this build. See docs/building.md.")
    return()
  endif()
endif()

# cffi knows the standard types itself, so their headers are empty. With -undef, no header uses a compiler's extension.
set(empty_headers ${PROJECT_BINARY_DIR}/generated/empty_headers)
foreach(name stdbool stddef stdint)
  file(CONFIGURE OUTPUT ${empty_headers}/${name}.h CONTENT "")
endforeach()

function(tenon_python_declarations library header)
  set(name ${library}_declarations)
  set(text ${PROJECT_BINARY_DIR}/generated/${name}.i)
  set(module ${PROJECT_BINARY_DIR}/${name}.py)
  add_custom_command(
    OUTPUT ${module} BYPRODUCTS ${text} DEPENDS python/write_declarations.py DEPFILE ${text}.d
    COMMAND ${CMAKE_C_COMPILER} -E -P -w -undef -nostdinc -I${empty_headers} -I${PROJECT_SOURCE_DIR}/include ${ARGN}
            -MD -MT ${module} -MF ${text}.d -o ${text} ${PROJECT_SOURCE_DIR}/${header}
    COMMAND ${TENON_PYTHON} ${PROJECT_SOURCE_DIR}/python/write_declarations.py ${text} ${module} VERBATIM)
  add_custom_target(${name} DEPENDS ${module})
  add_dependencies(${library} ${name})
endfunction()

tenon_python_declarations(tenon python/declarations.h)
if(TARGET image_rig)
  tenon_python_declarations(image_rig tests/support/image_rig/rig.h -I${VULKAN_INCLUDE_DIR})
endif()

# What a wheel holds besides the library and the command.
if(SKBUILD)
  install(FILES ${PROJECT_BINARY_DIR}/tenon_declarations.py DESTINATION lib COMPONENT python)
  if(TARGET tenon_onnxruntime)
    install(TARGETS tenon_onnxruntime LIBRARY DESTINATION lib COMPONENT python)
  endif()
endif()
