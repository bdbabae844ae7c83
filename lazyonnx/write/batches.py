"""`ModelWriter`'s short cut for ordinary nodes and small arrays, which large graphs are made of.

They are encoded without becoming messages, in a fifth of the time, and go out in batches of one
field, which readers decode in bulk. What is not plainly ordinary is left to the encoder, so that
the two cannot disagree about an error.
"""

from __future__ import annotations

import marshal
import sys
from typing import Any

from ..ir.attribute import attributes_from
from ..ir.graph import Graph
from ..ir.internals import fields_of
from ..ir.node import Node
from ..ir.proto.message import Field
from ..ir.tensor import Tensor
from ..wire.plain import RecordQueues, bytes_record, names_encoder
from .encoder import Encoder
from .inline import SMALL
from .sink import SIZE_LIMIT, Sink

# A reader takes a while to notice a run. With a sixteenth of this, validating took twice as long.
_BATCH = 4 << 20
_MOST_REMEMBERED = 1024
_SHORT = 64
_LISTS = frozenset((list, tuple))
_SCALARS = frozenset((int, float, str))
_DOMAIN = fields_of(Node)["domain"]
_encode_names = names_encoder(
    [fields_of(Node)[name].tag for name in ("inputs", "outputs", "name", "op_type")]
)
_NAME, _RAW_DATA = Tensor.name, Tensor.raw_data  # looking a field up costs a call


class Batches(RecordQueues):
    """Encodes nodes and small arrays, and queues them until a batch is full."""

    def __init__(self, sink: Sink) -> None:
        super().__init__((Graph.nodes, Graph.initializers), _BATCH)
        self._sink = sink
        self._remembered: dict[object, bytes] = {}

    def flush(self, *fields: Field[Any]) -> None:
        """Write what is queued for `fields`, so that their next records may follow."""
        for field in fields:
            if waiting := self.waiting.get(field):
                self._sink.write(waiting)
                waiting.clear()

    def node(
        self, op_type: str, inputs: Any, outputs: Any, name: Any, domain: Any, attributes: Any
    ) -> bytes | None:
        """The bytes of a node whose names are ASCII, each of fewer than 128 characters."""
        if type(inputs) not in _LISTS or type(outputs) not in _LISTS:
            return None
        if (encoded := _encode_names(inputs, outputs, name, op_type)) is None:
            return None
        if attributes:
            if (rest := self._encode_attributes(attributes)) is None:
                return None
            encoded += rest
        if domain is None:
            return encoded
        return encoded + _DOMAIN.encode(domain) if type(domain) is str else None

    def tensor(self, name: Any, array: Any) -> bytes | None:
        """The bytes of a numpy array of numbers that is too small to be aligned or moved."""
        numpy = sys.modules.get("numpy")
        if numpy is None or type(array) is not numpy.ndarray or type(name) is not str:
            return None
        if array.nbytes >= SMALL or not name:
            return None
        key = array.dtype, array.shape
        if (header := self._remembered.get(key)) is None:
            if array.dtype.kind not in "fiu" or array.dtype.str[0] == ">":
                return None
            if array.dtype.isbuiltin == 2:  # a type of ml_dtypes may raise the IR version
                return None
            dtype = Tensor.from_array(array).dtype
            header = self._remember(key, None, Tensor(None, dtype, array.shape))
        return header + _NAME.encode(name) + bytes_record(_RAW_DATA.tag, array.tobytes())

    def _encode_attributes(self, attributes: Any) -> bytes | None:
        if type(attributes) is not dict:
            return None
        for value in attributes.values():
            if type(value) in _SCALARS:
                continue
            listed = type(value) in _LISTS and len(value) <= _SHORT
            if not listed or not _SCALARS.issuperset(map(type, value)):
                return None
        # Unlike the values, this tells 1 from 1.0, and 0.0 from -0.0; `repr` takes twice as long.
        try:
            key = marshal.dumps(attributes, 2)
        except ValueError:  # a name that is not a plain str
            return None
        if len(key) > 16 * _SHORT:
            return None
        found = self._remembered.get(key)
        return found or self._remember(key, Node.attributes, *attributes_from(attributes))

    def _remember(self, key: object, field: Field[Any] | None, *messages: Any) -> bytes:
        """Encode messages the long way, as records of `field` or else bare."""
        encoder = Encoder(Sink(None, SIZE_LIMIT, ""))
        for message in messages:
            if field is None:
                encoder.fields(message)
            else:
                encoder.record(field, message)
        if len(self._remembered) >= _MOST_REMEMBERED:
            self._remembered.clear()
        encoded = self._remembered[key] = bytes(encoder.sink.pending)
        return encoded
