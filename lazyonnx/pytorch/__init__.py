"""PyTorch's names for a model's weights: checkpoints in, state dicts out."""
