"""The messages of `onnx-ml.proto`: views of a file, or values built by hand."""
