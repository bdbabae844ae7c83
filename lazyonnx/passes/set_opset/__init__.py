"""Moves a model to another opset."""
