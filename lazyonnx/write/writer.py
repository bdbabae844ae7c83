"""Writes a model as it is described, keeping names and never payloads."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any, Self, Unpack

from ..errors import ValidationError
from ..ir.graph import Graph
from ..ir.internals import needs_ir_version, without_fields
from ..ir.ir_version import WEIGHTS_APART
from ..ir.model import Model
from ..ir.proto.message import Holder, Message
from ..storage.maps import StrPath
from ..validation import Problem, validate
from ..validation.enforcement import enforce
from ..validation.watch import ORDER_CODES, Watch
from .batches import Batches
from .builder import GraphCalls, ModelFields
from .commit import commit
from .options import SaveOptions, Weights
from .output import PendingSave

_NODES, _INITIALIZERS = Graph.nodes, Graph.initializers  # looking a field up costs a call


class ModelWriter(GraphCalls):
    """Streams a model to `path`, which it takes only on a clean `close` or end of `with`.

    `weights`, `shard_size`, `align` and `data_name` are as for `save`, and `name` and `opsets` as
    for `GraphBuilder`. Other keywords are the model's fields. A call that certainly makes the model
    invalid raises ValidationError at once, and `close` does for the rest; either way nothing is
    committed.
    """

    def __init__(
        self,
        path: StrPath,
        name: str = "main",
        *,
        opsets: Mapping[str, int] | None = None,
        weights: Weights = "auto",
        shard_size: int | None = None,
        align: bool | int = True,
        data_name: str | None = None,
        **fields: Unpack[ModelFields],
    ) -> None:
        self._start_model(name, opsets, fields)
        self._watch = Watch(self._header)
        self._names.others += self._watch.names
        options = SaveOptions(weights, shard_size, align, data_name)
        self._save = PendingSave({path: ()}, options, gathering=True)
        (self._graph_file,) = self._save.graphs
        self._discard = weakref.finalize(self, self._save.discard)
        self._last_domain: object = object()
        self._open, self._committed = True, False
        encoder = self._graph_file.encoder
        self._batches = Batches(encoder.sink)
        encoder.start_model()
        encoder.sink.open(Model.graph.tag)
        encoder.fields(self._header.graph)

    def close(self) -> None:
        """Finish the model and commit it. The end of a `with` block does the same.

        Raises ValidationError for a model that is not valid, and then the path is as it was.

        >>> writer = lx.ModelWriter("relu.onnx")
        >>> (y,) = writer.node("Relu", [writer.input("x", "float[N]")])
        >>> _ = writer.output(y, "float[N]")
        >>> writer.close()
        >>> lx.open("relu.onnx").graph.nodes[0].op_type
        'Relu'
        """
        if self._committed:
            return
        self._require_open()
        try:
            enforce(self._finish())
            commit([self._save])
            self._committed = True
        finally:
            self._end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None:
            self.close()
        self._end()

    def _finish(self) -> list[Problem]:
        """End the temporary file, and validate it."""
        encoder = self._graph_file.encoder
        for names in (self._names.taken, *self._watch.names):
            names.clear()  # validation gathers them again
        if self._watch.has_initializers:
            # Before version 4 an initializer had to be an input as well.
            encoder.ir_version = max(encoder.ir_version or 0, WEIGHTS_APART)
        self._flush()
        encoder.sink.close()
        self._write_header()
        self._graph_file.finish()
        with self._graph_file.reopen() as model:
            self._opsets.refuse_changed_meaning(model.graph)
            return validate(model)

    def _write_header(self) -> None:
        """The model's own fields come last, since only then are its opsets known."""
        encoder = self._graph_file.encoder
        header = self._header.replace(opsets=self._opsets.imports())
        encoder.fields(without_fields(header, "graph", "ir_version"))
        if not needs_ir_version(header):
            encoder.ir_version = header.ir_version
        encoder.finish_model()

    def _add(self, field: Holder[Any], message: Message) -> None:
        self._require_open()
        encoder = self._graph_file.encoder
        try:
            if problems := self._watch.check(field, message):
                raise ValidationError(problems)
            self._batches.flush(field)
            encoder.record(field, message)
            if self._watch.out_of_order:
                # Only the file can tell a cycle from a wrong order. It is unfinished in other ways.
                raise ValidationError([p for p in self._finish() if p.code in ORDER_CODES])
        except BaseException:
            self._end()  # part of the record may be in the file
            raise

    def _add_plain_node(
        self, op_type: str, inputs: Any, outputs: Any, name: Any, domain: Any, attributes: Any
    ) -> bool:
        encoded = self._batches.node(op_type, inputs, outputs, name, domain, attributes)
        if encoded is None or not self._open or not self._watch.admit_node(inputs, outputs):
            return False
        if domain != self._last_domain:
            self._opsets.use(domain or "")
            self._last_domain = domain
        if self._batches.add(_NODES, encoded):
            self._flush()
        return True

    def _add_plain_array(self, name: str, array: Any) -> bool:
        encoded = self._batches.tensor(name, array)
        if encoded is None or not self._open or not self._watch.admit_initializer(name):
            return False
        if self._batches.add(_INITIALIZERS, encoded):
            self._flush()
        return True

    def _flush(self) -> None:
        try:
            self._batches.flush(_NODES, _INITIALIZERS)
        except BaseException:
            self._end()
            raise

    def _end(self) -> None:
        """Drop whatever is not committed."""
        self._open = False
        self._discard()

    def _require_open(self) -> None:
        if not self._open:
            raise ValueError("the writer is closed" if self._committed else "the writer has failed")
