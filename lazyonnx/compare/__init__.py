"""Says what differs between two models."""
