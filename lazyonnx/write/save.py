"""Whole models and tensors, to a file or to bytes."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.bulk.find_tensors import may_have_external_data
from ..ir.internals import given_fields, root_of, source_of, stored_size, tensor_fields
from ..ir.model import Model
from ..ir.tensor import Tensor
from ..ir.values import payload
from ..progress import Progress, Tally
from ..storage.maps import StrPath, pieces
from ..storage.output.journal import lone_output
from . import sink
from .encoder import Encoder
from .needs import Input
from .options import Options, Weights
from .output import Output, Saved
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

    Raises SaveError if the weights cannot be brought along, if a file that a model needs would be
    replaced, or if another writer changes the files that this save relies on while it runs.

    >>> lx.save(lx.open("model.onnx"), "copy.onnx", weights="external")
    >>> lx.open("copy.onnx").graph.initializers["head.weight"].external_data["location"]
    'copy.onnx.data'
    """
    _require(model, Model)
    options = Options(weights, shard_size, align, data_name)
    with _output_for(model, path, options, _origins(model), progress) as output:
        _write(model, output)
        output.commit()


def save_derived(
    model: Model,
    path: StrPath,
    options: Options,
    inputs: Sequence[Input],
    progress: Progress | None,
) -> Saved:
    """`save` as the last step of a job that read `inputs`, whose files it leaves alone.

    An input model may be replaced, but not if another writer has done so since it was opened.
    """
    with _output_for(model, path, options, inputs, progress) as output:
        output.require_current_inputs()
        _write(model, output)
        return output.commit(report=True)


def _origins(model: Model) -> list[Input]:
    """The model and, if its graph was taken from another, that one."""
    source = source_of(model.graph)
    if source is None or source is source_of(model) or source.data is None:
        return [model]
    return [model, root_of(Model, source)]


def _output_for(
    model: Model,
    path: StrPath,
    options: Options,
    inputs: Sequence[Input],
    progress: Progress | None,
) -> Output:
    graph = model.graph
    oversized = stored_size(graph) > sink.SIZE_LIMIT and "initializers" not in given_fields(graph)
    if options.weights == "auto" and oversized:
        options = options._replace(weights="external")
    tally = Tally(progress, None)
    output = Output(path, options, inputs, tally=tally)
    try:
        _download(model, tally)
        expected = _expected_size(model) if progress or options.weights == "inline" else None
        if expected:
            tally.expect(sum(expected))
        if options.weights == "inline" and expected:
            output.encoder.sink.reserve(expected[1])
    except BaseException:
        output.discard()
        raise
    return output


def _download(model: Model, tally: Tally) -> None:
    """Fetch a remote model whose graph is kept whole. One request beats one for each weight."""
    source = source_of(model)
    if source and "graph" not in given_fields(model):
        whole = source.whole
        if not source.has(whole.start, whole.end):
            tally.expect(2 * whole.size)  # it is fetched, and then written
            for piece in pieces(whole.buffer, whole.start, whole.end):
                tally.add(len(piece))


def _write(model: Model, output: Output) -> None:
    output.encoder.root(model)
    output.finish()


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
