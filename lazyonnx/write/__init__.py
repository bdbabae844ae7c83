"""Turns messages into bytes and files."""
