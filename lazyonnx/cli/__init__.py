"""The `lazyonnx` command: arguments and display, one module per command."""
