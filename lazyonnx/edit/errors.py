"""The error of an edit that a model does not allow."""

from __future__ import annotations

from ..errors import LazyOnnxError


class EditError(LazyOnnxError, ValueError):
    """An edit, cut or drawing is refused, for the reason given. No file has been touched."""
