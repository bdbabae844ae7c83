"""The small passes of `simplify`. Each opens with its rule."""
