# The readers' schemas: FlatBuffers for TFLite, protobuf for ONNX.
