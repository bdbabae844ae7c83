"""Protobuf bytes, one record at a time and in bulk. Knows no ONNX and no files."""
