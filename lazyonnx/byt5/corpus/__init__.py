"""Reads the documents of a corpus."""
