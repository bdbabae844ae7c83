"""Files: maps of them, external data, and outputs that appear whole or not at all."""
