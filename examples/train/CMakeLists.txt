pkg_check_modules(DIGITS REQUIRED IMPORTED_TARGET libpng zlib)
add_executable(example_train train.c digits.c)
target_link_libraries(example_train PRIVATE tenon::tenon PkgConfig::DIGITS m)
set_target_properties(example_train PROPERTIES OUTPUT_NAME train)
