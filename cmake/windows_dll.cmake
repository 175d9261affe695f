# tenon.lib, the import library for MSVC. MinGW's own is libtenon.dll.a.
find_program(LLVM_DLLTOOL llvm-dlltool)
if(NOT LLVM_DLLTOOL)
  message(STATUS "Leaving out tenon.lib: it needs llvm-dlltool. MSVC's lib /def:tenon.def makes it too.")
else()
  add_custom_command(TARGET tenon POST_BUILD BYPRODUCTS tenon.lib
                     COMMAND ${LLVM_DLLTOOL} -m i386:x86-64 -d tenon.def -D tenon.dll -l tenon.lib VERBATIM)
  install(FILES ${PROJECT_BINARY_DIR}/tenon.lib TYPE LIB COMPONENT development)
endif()
target_link_options(tenon PRIVATE LINKER:--output-def,${PROJECT_BINARY_DIR}/tenon.def)
install(FILES ${PROJECT_BINARY_DIR}/tenon.def TYPE LIB COMPONENT development)
