"""Encodes messages. What was not touched is copied; what was given goes in field order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import ints
from ..errors import SaveError
from ..ints import Ints
from ..ir import ir_version
from ..ir.bulk.runs import Run, runs
from ..ir.internals import (
    fields_of,
    given_fields,
    needs_ir_version,
    source_of,
    spans_of,
    stored_size,
    stretches_of,
)
from ..ir.model import Model
from ..ir.proto.lists import Stream, Views, is_stored
from ..ir.proto.message import MAX_DEPTH, Field, Holder, Message
from ..ir.proto.message_fields import Pairs, message_fields
from ..ir.proto.source import Source
from ..ir.tensor import Tensor
from ..ir.values import payload
from ..wire.scalars import padded_varint, varint
from ..wire.scan import ranges
from .inline import Nesting
from .moving import fields_that_move, may_move
from .placement import Action, Placement, without_payload
from .sink import LENGTH_WIDTH, SIZE_LIMIT, Sink

_SMALL_COPY = 1 << 16


class Encoder:
    """Writes messages to a sink. `placement` says which tensors move; by default none does.

    While `ir_version` is not None, it rises to what everything written so far needs.
    """

    def __init__(self, sink: Sink, placement: Placement | None = None) -> None:
        self.sink = sink
        self.ir_version: int | None = None
        self._placement = placement or Placement()
        self._depth = 0
        self._nesting = Nesting.MAIN

    def root(self, message: Model | Tensor) -> None:
        """Write a whole file's message."""
        if isinstance(message, Tensor):
            self._write_tensor(message, self._placement.place(message, 0, True))
        elif needs_ir_version(message):
            self.start_model()
            self.fields(message)
            self.finish_model()
        else:
            self.fields(message)

    def start_model(self) -> None:
        """Hold the first field for an IR version that is known only after the last."""
        self.ir_version = ir_version.OLDEST
        self.sink.write(Model.ir_version.encode(0))

    def finish_model(self) -> None:
        self.sink.patch(0, Model.ir_version.encode(self.ir_version or 0))

    def record(self, field: Field[Any], message: Message) -> None:
        """Write `message` as one record of `field`."""
        sink, placement = self.sink, self._placement
        source, action, moving = source_of(message), Action.KEEP, []
        if isinstance(message, Tensor):
            inline_only = self._nesting.enter(message) is Nesting.INLINE_ONLY
            action = placement.place(message, sink.position, inline_only)
        elif source is not None:
            moving = fields_that_move(placement, message)
        if source and not (given_fields(message) or moving or action):
            sink.write(field.tag + varint(stored_size(message)))
            for start, end in ranges(spans_of(message)):
                self._copy(source, start, end)
            if self.ir_version:
                self.ir_version = max(self.ir_version, ir_version.lowest_ir_version(message))
            return
        if self._depth >= MAX_DEPTH:
            raise SaveError(f"messages are nested more than {MAX_DEPTH} deep")
        outer = self._nesting
        self._nesting = outer.enter(message)
        self._depth += 1
        sink.open(field.tag)
        if isinstance(message, Tensor):
            self._write_tensor(message, action)
        else:
            self.fields(message, moving)
        sink.close()
        self._depth -= 1
        self._nesting = outer

    def fields(self, message: Message, moving: list[Holder[Any]] | None = None) -> None:
        """Write the fields of `message`. Those in `moving` are entered although untouched."""
        source, given, declared = source_of(message), given_fields(message), fields_of(message)
        if self.ir_version:
            need = ir_version.own_need(message) if source is None else _need_of_view(message)
            self.ir_version = max(self.ir_version, need)
        if source is None:
            for name, field in declared.items():
                if name in given and given[name] is not None:
                    self._write_field(message, field)
            return
        if moving is None:
            moving = fields_that_move(self._placement, message)
        changed = [*moving, *(declared[name] for name in given)]
        changed.sort(key=lambda field: -field.number)
        dropped = {key for field in changed for key in field.keys}
        start = end = 0  # kept records that lie side by side are copied as one
        for key, at, after in stretches_of(message):
            due = bool(changed) and changed[-1].number <= key >> 3
            if due or at != end or key in dropped:
                self._copy(source, start, end)
                start = end = after if key in dropped else at
                while changed and changed[-1].number <= key >> 3:
                    self._write_field(message, changed.pop())
            end = after
        self._copy(source, start, end)
        for field in reversed(changed):
            self._write_field(message, field)

    def _write_field(self, message: Message, field: Field[Any]) -> None:
        value = given_fields(message).get(field.name, field)
        if value is None:
            return
        if isinstance(field, Holder) and not isinstance(field, Pairs):
            self._write_records(field, field.children(message))
        elif isinstance(message, Tensor) and field is Tensor.raw_data:
            region = Tensor.raw_data.region(message)
            self.sink.write(field.tag + varint(region.size if region else message.nbytes))
            if region is None:
                self._write_payload(message)
            else:
                self.sink.copy(region)
        else:
            self.sink.write(field.encode(value))

    def _write_records(self, field: Field[Any], children: Sequence[Message]) -> None:
        if not is_stored(children) or self.ir_version:
            for child in children.spend() if isinstance(children, Stream) else children:
                self.record(field, child)
            return

        def positions_to_enter(views: Views[Any], positions: Ints) -> Ints:
            if views.key != field.key:  # such as a graph's nodes that now are a function's
                return ints.counting(0, len(positions))
            return may_move(self._placement, views, positions)

        for piece in runs(children, positions_to_enter):
            if isinstance(piece, bytes):
                self.sink.write(piece)
            elif isinstance(piece, Run):
                piece.source.visit(piece.start)
                self._copy(*piece)
            else:
                self.record(field, piece)

    def _copy(self, source: Source, start: int, end: int) -> None:
        if end - start >= _SMALL_COPY:
            self.sink.copy(source.whole.part(start, end))
        elif start < end:
            self.sink.write(source.buffer[start:end])
        source.verify_checksums()  # it may be none of the save's inputs, as after a merge

    def _write_tensor(self, tensor: Tensor, action: Action) -> None:
        if action is Action.EXTERNAL:
            self.fields(self._placement.externalise(tensor), [])
            return
        chunks = payload.chunks_of(tensor)
        counting = chunks if chunks is not None and chunks.open_ended else None
        if action is Action.KEEP and counting is None:
            self.fields(tensor, [])
            return
        sink, header = self.sink, without_payload(tensor)
        self.fields(header.replace(shape=None) if counting else header, [])
        alignment = self._placement.alignment_of(tensor)
        if alignment > 1:
            sink.pin()
            start = sink.position + len(Tensor.raw_data.tag) + LENGTH_WIDTH
            sink.write(_padding(tensor.dtype, -start % alignment, alignment))
        sink.open(Tensor.raw_data.tag)
        if alignment > 1:
            sink.pin()
        self._write_payload(tensor)
        sink.close()
        if counting:
            sink.write(Tensor.shape.encode(Tensor.shape.accept(counting.shape)))

    def _write_payload(self, tensor: Tensor) -> None:
        chunks = payload.chunks_of(tensor)
        if chunks is not None and not chunks.open_ended:
            self.sink.reserve(tensor.nbytes)
        for region in payload.raw_regions(tensor):
            self.sink.copy(region)


def encode_fields(message: Message) -> bytes:
    """The bytes of a small message, with no key or length before them."""
    encoder = Encoder(Sink(None, SIZE_LIMIT, ""))
    encoder.fields(message)
    return bytes(encoder.sink.pending)


def _need_of_view(message: Message) -> int:
    """The IR version that a changed view needs, but for the messages that were given to it."""
    kept = (field for field in message_fields(message) if field.name not in given_fields(message))
    needs = (ir_version.lowest_ir_version(child) for f in kept for child in f.children(message))
    return max(ir_version.own_need(message), max(needs, default=0))


def _padding(dtype: int, size: int, alignment: int) -> bytes:
    """Padding: repeats of the `data_type` field, which readers ignore.

    It is `size` bytes long, or one alignment longer, since no field takes a single byte.
    An unknown field would do, but tools keep those, and would pile them up.
    """
    size += alignment if size == 1 else 0
    odd = Tensor.dtype.tag + padded_varint(dtype, 2) if size % 2 else b""
    return odd + Tensor.dtype.encode(dtype) * ((size - len(odd)) // 2)
