"""Compares two models by running them, a stage at a time, in a runtime that the user brings."""
