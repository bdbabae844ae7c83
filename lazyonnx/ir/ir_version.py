"""The lowest IR version that a model's content needs. Runtimes refuse versions newer than they."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping
from typing import Any

from .datatype import LAYOUTS
from .proto.lists import Stream
from .proto.message import Message
from .proto.message_fields import message_fields

OLDEST = 3
WEIGHTS_APART = 4
"""Before this version, every initializer was also an input."""
NEWEST = 14

# The IR version that came out with each opset, as the opsets at which it went up.
_OPSET_STEPS = {
    "": {9: 4, 10: 5, 11: 6, 12: 7, 15: 8, 19: 9, 21: 10, 23: 11, 24: 12, 25: 13, 28: 14},
    "ai.onnx.ml": {2: 6, 3: 8, 4: 9, 5: 10},
    "ai.onnx.training": {1: 7},
    "ai.onnx.preview.training": {1: 7},
}

# The IR version that introduced each field, by the kind of message.
_INTRODUCED: dict[str, dict[str, int]] = {
    "Model": {"training_info": 7, "functions": 8, "configuration": 11},
    "Graph": {"quantization_annotation": 5, "sparse_initializers": 6, "metadata": 10},
    "Function": {"attribute_defaults": 9, "overload": 10, "value_info": 10, "metadata": 10},
    "Node": {"overload": 10, "metadata": 10, "device_configurations": 11},
    "Tensor": {"metadata": 10},
    "ValueInfo": {"metadata": 10},
    "SparseTensor": {"values": 6},
    "SparseTensorType": {"_sparse_tensor_type": 8},
    "OptionalType": {"_optional_type": 8},
}
_SPELLED = {
    "values": "sparse values",
    "_sparse_tensor_type": "a sparse type",
    "_optional_type": "an optional type",
}


def opsets_need(opsets: Mapping[str, int]) -> int:
    """The IR version that goes with the newest of these opsets."""
    need = OLDEST
    for domain, version in opsets.items():
        steps = _OPSET_STEPS.get(domain, {})
        need = max(need, [OLDEST, *steps.values()][bisect_right(list(steps), version)])
    return need


def own_need(message: Any) -> int:
    """What the message's own fields need, leaving aside the messages inside them."""
    need = OLDEST
    for version, _ in own_needs(message):
        need = max(need, version)
    return need


def own_needs(message: Any) -> list[tuple[int, str]]:
    """Each IR version that the message's own fields need, and what it has that needs it."""
    kind, needs = type(message).__name__, []
    for name, version in _INTRODUCED.get(kind, {}).items():
        if (message._source or name in message._given) and getattr(message, name):
            needs.append((version, _SPELLED.get(name, name)))
    if kind in ("Tensor", "_TensorBody") and message.dtype in LAYOUTS:
        if (version := LAYOUTS[message.dtype].ir_version) > OLDEST:
            needs.append((version, f"the element type {message.dtype.name}"))
    elif kind in ("Model", "Function"):
        for domain, opset in message.opsets.items():
            needs.append((opsets_need({domain: opset}), f"opset {opset} of {domain or 'ai.onnx'}"))
    elif kind == "Graph" and not needs and not _lists_its_weights(message):
        needs.append((WEIGHTS_APART, "an initializer that is not an input"))
    return needs


def _lists_its_weights(graph: Any) -> bool:
    tensors = graph.initializers
    if isinstance(tensors.messages, Stream):  # a generator is not drawn to see
        return False
    return not tensors or {value.name for value in list(graph.inputs)}.issuperset(tensors)


def lowest_ir_version(message: Message, depth: int = 0) -> int:
    """What the message and all inside it need."""
    message._check_depth(depth)
    need = own_need(message)
    for field in message_fields(message):
        for child in field.children(message):
            need = max(need, lowest_ir_version(child, depth + 1))
    return need
