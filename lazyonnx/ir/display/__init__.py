"""How messages, names and values are shown."""
