# Generates the C code for the ONNX reader's schema, and adds it to tenon_internal.
find_program(PROTOC_GEN_C protoc-gen-c REQUIRED)
get_filename_component(protoc_folder ${PROTOC_GEN_C} DIRECTORY)
# Older protobuf-c packages have a compiler of their own; newer ones are only a plug-in for protoc.
find_program(PROTOC NAMES protoc-c protoc NAMES_PER_DIR HINTS ${protoc_folder} REQUIRED)
if(NOT PROTOC MATCHES "protoc-c$")
  set(protoc_plugin --plugin=${PROTOC_GEN_C})
endif()

set(schema_folder ${PROJECT_SOURCE_DIR}/src/frontend/onnx)
set(schema_code ${PROJECT_BINARY_DIR}/generated/schema)
add_custom_command(
  OUTPUT ${schema_code}/schema.pb-c.c ${schema_code}/schema.pb-c.h
  DEPENDS ${schema_folder}/schema.proto
  COMMAND ${CMAKE_COMMAND} -E make_directory ${schema_code}
  COMMAND ${PROTOC} ${protoc_plugin} --proto_path=${schema_folder} --c_out=${schema_code}
          ${schema_folder}/schema.proto
  VERBATIM)
target_sources(tenon_internal PRIVATE ${schema_code}/schema.pb-c.c ${schema_code}/schema.pb-c.h)
target_include_directories(tenon_internal SYSTEM PRIVATE ${schema_code})
