"""Whole models and tensors, to a file or to bytes."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence

from ..ir.bulk.find_tensors import may_have_external_data
from ..ir.internals import given_fields, root_of, source_of, stored_size, tensor_fields
from ..ir.model import Model
from ..ir.tensor import Tensor
from ..ir.values import payload
from ..progress import Progress, Tally
from ..storage.maps import StrPath, pieces
from ..storage.output.atomic_file import entry_path
from ..storage.output.journal import lone_output
from . import sink
from .commit import commit
from .encoder import Encoder
from .needs import Input
from .options import SaveOptions, Weights
from .output import PendingSave
from .placement import Inlining


def save(
    model: Model,
    path: StrPath,
    *,
    weights: Weights = "auto",
    shard_size: int | None = None,
    align: bool | int | None = None,
    data_name: str | None = None,
    progress: Progress | None = None,
) -> None:
    """Write a model as a stream. Whatever happens, `path` holds the old model or the new, whole.

    `weights="auto"` leaves each weight inline or external as it is, and moves out what would take
    the file past 2 GiB. `shard_size` caps each data file, and implies "external". `align=True` (or
    a number of bytes) lays every weight out afresh; by default only those given by hand are
    aligned, and with False none. `data_name` names the data file, and implies "external"; further
    shards add `_1`, `_2` and so on. `progress` is called with the bytes written and expected.

    Raises SaveError if the weights cannot be brought along, if a file that another model or a
    skeleton needs would be replaced, or if another writer changes the files that this save relies
    on while it runs.

    >>> lx.save(lx.open("model.onnx"), "copy.onnx", weights="external")
    >>> lx.open("copy.onnx").graph.initializers["head.weight"].external_data["location"]
    'copy.onnx.data'
    """
    _require(model, Model)
    options = SaveOptions(weights, shard_size, align, data_name)
    with write_pending({path: model}, options, progress) as pending:
        commit([pending])


def save_together(
    models: Mapping[StrPath, Model],
    *,
    data_name: str | None = None,
    shard_size: int | None = None,
    progress: Progress | None = None,
) -> None:
    """Write models to paths in one folder, with one data file in which equal weights stand once.

    The data file is `weights.data`, or `data_name`. The files appear together: an error leaves the
    old ones, and a kill never leaves old models beside new.

    `shard_size` and `progress` are as for `save`, and so are the errors. Raises ValueError if the
    keys of `models` are not different paths in one folder.

    >>> model = lx.open("model.onnx")
    >>> lx.save_together({"a.onnx": model, "b.onnx": model.replace(doc_string="b")})
    >>> lx.open("b.onnx").graph.initializers["head.weight"].external_data["location"]
    'weights.data'
    """
    for model in models.values():
        _require(model, Model)
    options = SaveOptions("external", shard_size, True, data_name)
    with write_pending(models, options, progress, deduplicate=True) as pending:
        commit([pending])


@contextlib.contextmanager
def write_pending(
    models: Mapping[StrPath, Model],
    options: SaveOptions,
    progress: Progress | None,
    *,
    inputs: Sequence[Input] | None = None,
    deduplicate: bool = False,
) -> Iterator[PendingSave]:
    """Write models to hidden files, which are removed unless the block commits them.

    `inputs` are all that a job read to make the models. Their files are left alone. An input model
    may be replaced, but not if another writer has done so since it was opened. With `deduplicate`
    equal tensors are stored once, and the inputs are the models themselves.
    """
    paths = {entry_path(path) for path in models}
    if len({os.path.dirname(path) for path in paths}) != 1 or len(paths) != len(models):
        raise ValueError("models that are saved together need different names in one folder")
    if options.weights == "auto" and any(map(_is_oversized, models.values())):
        options = options._replace(weights="external")
    reads = {
        path: _origins(model) if inputs is None or deduplicate else inputs
        for path, model in models.items()
    }
    tally = Tally(progress, None)
    with PendingSave(reads, options, deduplicate=deduplicate, tally=tally) as pending:
        if inputs is not None:
            pending.require_current_inputs()
        for model, graph in zip(models.values(), pending.graphs, strict=True):
            _download(model, tally)
            inline = options.weights == "inline"
            expected = _expected_size(model) if progress or inline else None
            tally.expect(sum(expected) if expected and not deduplicate else None)
            if expected and inline:
                graph.encoder.sink.reserve(expected[1])
            graph.encoder.root(model)
            graph.finish()
        yield pending


def _origins(model: Model) -> list[Input]:
    """The model and, if its graph was taken from another, that one."""
    source = source_of(model.graph)
    if source is None or source is source_of(model) or source.data is None:
        return [model]
    return [model, root_of(Model, source)]


def _is_oversized(model: Model) -> bool:
    """Whether a model's stored weights cannot all stay inline."""
    graph = model.graph
    return stored_size(graph) > sink.SIZE_LIMIT and "initializers" not in given_fields(graph)


def _download(model: Model, tally: Tally) -> None:
    """Fetch a remote model whose graph is kept whole. One request beats one for each weight."""
    source = source_of(model)
    if source and "graph" not in given_fields(model):
        whole = source.whole
        if not source.has(whole.start, whole.end):
            tally.expect(2 * whole.size)  # it is fetched, and then written
            for piece in pieces(whole.buffer, whole.start, whole.end):
                tally.add(len(piece))


def encode_model(model: Model) -> bytes:
    """Return the bytes of `model`. Nothing is padded or moved: external tensors stay references.

    Raises SaveError past 2 GiB, which no reader would parse.

    >>> model = lx.open("model.onnx")
    >>> lx.decode_model(lx.encode_model(model)) == model
    True
    """
    _require(model, Model)
    memory = sink.Sink(None, sink.SIZE_LIMIT, "use save, which puts weights in a data file")
    Encoder(memory).root(model)
    memory.drain()
    return bytes(memory.pending)


def save_tensor(tensor: Tensor, path: StrPath, *, progress: Progress | None = None) -> None:
    """Write `tensor` to `path` as a lone TensorProto, with its values inside it.

    `progress` is called with the bytes written and expected. Raises SaveError past 2 GiB.

    >>> lx.save_tensor(lx.Tensor.from_array(np.arange(3), "x"), "input_0.pb")
    >>> lx.open_tensor("input_0.pb").numpy()
    array([0, 1, 2])
    """
    _require(tensor, Tensor)
    chunks = payload.chunks_of(tensor)
    total = None if progress is None or (chunks and chunks.open_ended) else tensor.nbytes
    with lone_output(path, Tally(progress, total)) as file:
        output = sink.Sink(file, sink.SIZE_LIMIT, "write a tensor this large as .npy")
        Encoder(output, Inlining()).root(tensor)
        output.drain()


def _require(value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"expected a lazyonnx.{kind.__name__}, not {type(value).__qualname__}")


def _expected_size(model: Model) -> tuple[int, int] | None:
    """The bytes in the model's own file and those outside it, unless its graph was changed."""
    if source_of(model) is None or any(
        name in given_fields(model) for name in tensor_fields(model)
    ):
        return None
    tensors = model.tensors() if may_have_external_data(model) else ()
    return stored_size(model), sum(tensor.nbytes for tensor in tensors if tensor.data_location)
