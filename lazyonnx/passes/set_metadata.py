"""Sets and removes a model's metadata."""

from __future__ import annotations

from collections.abc import Mapping

from ..errors import MissingNameError
from ..graph.replace import materialize_generators, update_fields
from ..ir.model import Model


def set_metadata(model: Model, entries: Mapping[str, str | None]) -> Model:
    """The model with the metadata `entries` set, and those whose value is None removed.

    Raises KeyError if one to remove is not there.

    >>> edit.set_metadata(lx.open("model.onnx"), {"license": "MIT", "purpose": None}).metadata
    {'license': 'MIT'}
    """
    materialize_generators(model)
    metadata = dict(model.metadata)
    for key, value in entries.items():
        if value is not None:
            metadata[key] = value
        elif metadata.pop(key, None) is None:
            raise MissingNameError(key, "metadata key", model.metadata.keys)
    return update_fields(model, metadata=metadata)
