# The static library, and all that `cmake --install` gives. The components are library, development and command.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

get_target_property(objects tenon SOURCES)
if(CMAKE_EXECUTABLE_FORMAT STREQUAL ELF)
  # One object, in which the library's inner names are local, so that they can't clash with a program's.
  set(merged ${PROJECT_BINARY_DIR}/generated/tenon.o)
  add_custom_command(
    OUTPUT ${merged} DEPENDS tenon_internal ${objects}
    COMMAND ${CMAKE_LINKER} -r --force-group-allocation ${objects} -o ${merged}
    COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=tn_* ${merged}
    COMMAND_EXPAND_LISTS VERBATIM)
  set(objects ${merged})
endif()
add_library(tenon_static STATIC ${objects})
add_library(tenon::static ALIAS tenon_static)
set_target_properties(tenon_static PROPERTIES OUTPUT_NAME tenon LINKER_LANGUAGE C)
target_include_directories(tenon_static INTERFACE $<TARGET_PROPERTY:tenon,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(tenon_static INTERFACE ${static_archives} ${static_flags})

if(NOT TENON_INSTALL)
  set_target_properties(tenon_static PROPERTIES EXCLUDE_FROM_ALL ON)
  return()
endif()

set(own_libraries ${CMAKE_INSTALL_LIBDIR}/tenon)
set(cmake_files ${CMAKE_INSTALL_LIBDIR}/cmake/tenon)
set(generated ${PROJECT_BINARY_DIR}/generated)

# The dependencies may be in a prefix of their own, such as a conda environment.
set_target_properties(tenon PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS tenon EXPORT tenon INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}
        LIBRARY COMPONENT library NAMELINK_COMPONENT development RUNTIME COMPONENT library ARCHIVE COMPONENT development)
if(WIN32)
  include(${CMAKE_CURRENT_LIST_DIR}/windows_dll.cmake)
endif()
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT library)
# xxHash is compiled in from its header, whose first comment is its licence.
file(READ ${XXHASH_INCLUDE_DIR}/xxhash.h xxhash_header LIMIT 4096)
string(FIND "${xxhash_header}" "*/" end)
string(SUBSTRING "${xxhash_header}" 0 ${end} xxhash_licence)
file(WRITE ${generated}/LICENSE.xxhash "${xxhash_licence}*/\n")
install(FILES ${generated}/LICENSE.xxhash DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT library)
function(tenon_install_licences component)
  foreach(licence ${ARGN})
    cmake_path(GET licence PARENT_PATH folder)
    cmake_path(GET folder FILENAME name)
    install(FILES ${licence} DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME LICENSE.${name} COMPONENT ${component})
  endforeach()
endfunction()
tenon_install_licences(library ${static_licences})

install(TARGETS tenon_static ARCHIVE COMPONENT development)
install(FILES ${static_archives} DESTINATION ${own_libraries} COMPONENT development)
install(DIRECTORY include/tenon TYPE INCLUDE COMPONENT development)

# Both descriptions find the prefix from where they lie, so an installed tree can be moved.
list(TRANSFORM static_archives REPLACE ".*/" "" OUTPUT_VARIABLE archive_names)
install(EXPORT tenon NAMESPACE tenon:: FILE tenon-targets.cmake DESTINATION ${cmake_files} COMPONENT development)
configure_package_config_file(cmake/tenon-config.cmake.in ${generated}/tenon-config.cmake
                              INSTALL_DESTINATION ${cmake_files} PATH_VARS CMAKE_INSTALL_LIBDIR CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(${generated}/tenon-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${generated}/tenon-config.cmake ${generated}/tenon-config-version.cmake DESTINATION ${cmake_files}
        COMPONENT development)

file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(TRANSFORM archive_names PREPEND "\${libdir}/tenon/" OUTPUT_VARIABLE private_libraries)
list(APPEND private_libraries ${static_flags})
list(JOIN private_libraries " " private_libraries)
configure_file(cmake/tenon.pc.in ${generated}/tenon.pc @ONLY)
install(FILES ${generated}/tenon.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT development)

if(NOT TARGET tenon_cli)
  return()
endif()

file(RELATIVE_PATH libraries_from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(TARGET tenon_cli APPEND PROPERTY INSTALL_RPATH $ORIGIN/${libraries_from_programs})
install(TARGETS tenon_cli COMPONENT command)
if(TENON_STATIC_DEPENDENCIES)
  # The command's image libraries travel beside it, under their sonames.
  set_property(TARGET tenon_cli APPEND PROPERTY INSTALL_RPATH $ORIGIN/${libraries_from_programs}/tenon)
  install(FILES cmake/command-notice.txt DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME NOTICE COMPONENT command)
  tenon_install_licences(command ${command_licences})
  foreach(library ${IMAGES_LINK_LIBRARIES})
    execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${library} OUTPUT_VARIABLE facts ERROR_QUIET)
    if(facts MATCHES "SONAME +(lib(png|jpeg|z)[^\n]*)")
      file(REAL_PATH ${library} library)
      install(FILES ${library} DESTINATION ${own_libraries} RENAME ${CMAKE_MATCH_1} COMPONENT command)
    endif()
  endforeach()
else()
  set_target_properties(tenon_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()

# The command describes itself, so these can't fall behind its flags.
function(tenon_install_description form name folder)
  add_custom_command(OUTPUT ${generated}/tenon.${form} DEPENDS tenon_cli
                     COMMAND tenon_cli help --${form} > ${generated}/tenon.${form})
  add_custom_target(tenon_${form} ALL DEPENDS ${generated}/tenon.${form})
  install(FILES ${generated}/tenon.${form} DESTINATION ${folder} RENAME ${name} COMPONENT command)
endfunction()
if(NOT CMAKE_CROSSCOMPILING)
  tenon_install_description(man tenon.1 ${CMAKE_INSTALL_MANDIR}/man1)
  tenon_install_description(bash tenon ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
  tenon_install_description(zsh _tenon ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
  tenon_install_description(fish tenon.fish ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
endif()
