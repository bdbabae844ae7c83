"""Writes and reads files of token ids."""
