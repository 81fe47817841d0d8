# The readers' schemas: FlatBuffers for TFLite, protobuf for ONNX.
find_program(FLATC flatc REQUIRED)
set(schema_dir ${PROJECT_BINARY_DIR}/schemas)
set(tflite_schema ${PROJECT_SOURCE_DIR}/compiler/import/tflite/schema.fbs)
add_custom_command(
  OUTPUT ${schema_dir}/tflite/schema_generated.h
  COMMAND ${FLATC} --cpp --scoped-enums -o ${schema_dir}/tflite ${tflite_schema}
  DEPENDS ${tflite_schema}
  COMMENT "Generating the TFLite reader"
  VERBATIM)
target_sources(thimble_library PRIVATE ${schema_dir}/tflite/schema_generated.h)
target_include_directories(thimble_library SYSTEM PUBLIC ${schema_dir})

# Only ONNX's message classes are used, and they are a library of their own.
find_library(ONNX_PROTO onnx_proto REQUIRED)
pkg_check_modules(protobuf REQUIRED IMPORTED_TARGET protobuf)
target_link_libraries(thimble_library PRIVATE ${ONNX_PROTO} PkgConfig::protobuf)
