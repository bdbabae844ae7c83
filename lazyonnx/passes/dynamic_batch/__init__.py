"""Frees the batch size of a model that was exported with a fixed one."""
