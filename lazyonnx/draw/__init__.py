"""Draws graphs."""
