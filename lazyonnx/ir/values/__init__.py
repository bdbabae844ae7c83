"""A tensor's values: where they lie, and how they are encoded."""
