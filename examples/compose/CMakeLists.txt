pkg_check_modules(COMPOSE_PNG IMPORTED_TARGET libpng)
if(NOT COMPOSE_PNG_FOUND)
  message(STATUS "Leaving out the compose example: it needs libpng")
  return()
endif()

add_executable(example_compose compose.c)
target_link_libraries(example_compose PRIVATE tenon::tenon PkgConfig::COMPOSE_PNG)
set_target_properties(example_compose PROPERTIES OUTPUT_NAME compose)
