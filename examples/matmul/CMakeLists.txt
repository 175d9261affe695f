add_executable(example_matmul matmul.c)
target_link_libraries(example_matmul PRIVATE tenon::tenon m)
set_target_properties(example_matmul PROPERTIES OUTPUT_NAME matmul)
