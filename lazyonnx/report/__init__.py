"""What a model holds, worked out for display."""
