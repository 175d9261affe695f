add_executable(example_kernel kernel.c)
target_link_libraries(example_kernel PRIVATE tenon::tenon)
set_target_properties(example_kernel PROPERTIES OUTPUT_NAME kernel)
