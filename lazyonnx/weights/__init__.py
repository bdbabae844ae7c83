"""Weights by their real names, and smaller: checkpoints, duplicates and shrinking."""
