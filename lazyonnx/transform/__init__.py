"""Edits: each takes a model and returns another. `lazyonnx.edit` is their public face."""
