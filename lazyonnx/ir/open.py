"""Opens files and buffers, and says what is wrong with those that are not ONNX."""

from __future__ import annotations

import contextlib
import os
import re
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import IO, Any

from ..errors import FormatError
from ..progress import Progress
from ..storage import magic_bytes
from ..storage.external_data import DataDir
from ..storage.magic_bytes import HEAD, packing_of
from ..storage.maps import Bytes, StrPath
from ..wire.scalars import LENGTH, Input, WireError
from ..wire.scan import scan
from .model import Model
from .proto.message import MAX_DEPTH, Holder, M, Message
from .proto.source import Source
from .tensor import Tensor

# What people most often have in place of a model, by how the file begins.
_IMPOSTORS = {
    "lfs": f"this {magic_bytes.REASON}",
    "html": "this is an HTML or XML page, not ONNX; "
    "a download may have saved the page that links to the file",
    "zip": "this is a zip archive (such as a PyTorch checkpoint), not ONNX",
    "gzip": "this is gzip data, not ONNX; unpack it first",
    "zstd": "this is zstd data, not ONNX; unpack it first",
    "safetensors": "this is a safetensors file, not ONNX",
}
_TEXT = rb"\xff\xfe|\xfe\xff|[\t\n\r -~\x80-\xff]{4,}\Z"


def open(
    path: StrPath | IO[bytes],
    *,
    data_dir: DataDir | None = None,
    headers: Mapping[str, str] | None = None,
    progress: Progress | None = None,
) -> Model:
    """Open a model and return a view of it, having read only its top-level fields.

    `path` is a file; an `http://`, `https://` or `hf://org/repo[@revision]/file` address; a zip or
    tar archive, with `::member` if it holds several models; a gzip file; "-" for standard input;
    or a binary file object, which must stay open. Only what is read is fetched.

    External data is sought beside the model, or in `data_dir`: a folder, a URL, or a function that
    opens a location as a binary file. `headers` are sent to the host that is named, and to no
    other. `progress` is called with the bytes done and expected while a file is unpacked.

    Raises FormatError for what is not a model, and OSError for what cannot be read or fetched.

    >>> with lx.open("model.onnx") as model:
    ...     len(model.graph.nodes) > 0
    True
    """
    return _root(Model, _source(Model, path, data_dir, headers, progress))


def open_plain(path: StrPath) -> Model:
    """`open` for a file that is itself a model: nothing is unpacked."""
    return _root(Model, Source.from_file(path, None, partial(_place, Model)))


def decode_model(buffer: Bytes, *, data_dir: StrPath | None = None) -> Model:
    """Return a view of the model whose bytes are in `buffer`, which is not copied.

    `data_dir` is the folder of its external data. Raises FormatError for what is not a model.

    >>> lx.decode_model(lx.encode_model(lx.open("model.onnx"))).graph.name
    'tiny'
    """
    return _root(Model, Source.from_buffer(buffer, data_dir, partial(_place, Model)))


def open_tensor(
    path: StrPath | IO[bytes],
    *,
    data_dir: DataDir | None = None,
    headers: Mapping[str, str] | None = None,
    progress: Progress | None = None,
) -> Tensor:
    """Open a file that holds a lone TensorProto, such as `input_0.pb`, and return a view of it.

    `path`, `data_dir`, `headers`, `progress` and the errors are as for `open`.

    >>> lx.save_tensor(lx.Tensor.from_array(np.arange(3), "x"), "input_0.pb")
    >>> lx.open_tensor("input_0.pb").shape
    (3,)
    """
    return _root(Tensor, _source(Tensor, path, data_dir, headers, progress))


def _source(
    kind: type[Message],
    path: Any,
    data_dir: Any,
    headers: Mapping[str, str] | None,
    progress: Progress | None,
) -> Source:
    locate = partial(_place, kind)
    if _is_local(path) and (data_dir is None or _is_local(data_dir)):
        source = Source.from_file(path, data_dir, locate)
        if packing_of(source.buffer[:HEAD]) is None:
            return source
        source.close()
    from ..storage.addresses import OpenAddress
    from .proto.remote_source import PlacedSource

    suffix = ".onnx" if kind is Model else ".pb"
    return PlacedSource(OpenAddress(path, data_dir, headers or {}, progress, suffix), locate)


def _is_local(path: object) -> bool:
    """Whether this can only be a path. One that exists is, whatever it looks like."""
    if not isinstance(path, (str, bytes, os.PathLike)):
        return False
    text = os.fsdecode(path)
    return not (text == "-" or "::" in text or "://" in text) or os.path.lexists(text)


def _root(kind: type[M], source: Source) -> M:
    whole = source.whole
    root = kind._view(source, (whole.start, whole.end), 0)
    needed, lack = (Model.graph, "graph") if kind is Model else (Tensor.dtype, "element type")
    try:
        if needed.key in root._fields_found():
            return root
        reason, offset = f"the {kind.__name__.lower()} has no {lack}", 0
    except FormatError as error:
        reason, offset = error.reason, error.offset or 0
        if re.search("are present|cut short", reason):
            reason = f"the file is truncated, or is not ONNX: {reason}"
    except BaseException:
        source.close()
        raise
    head = bytes(source.buffer[whole.start : min(whole.end, whole.start + HEAD)])
    impostor = _IMPOSTORS.get(magic_bytes.identify(head, _IMPOSTORS) or "")
    if not impostor and re.match(_TEXT, head):
        impostor = "this is a text file, not binary ONNX"
    source.close()
    if impostor or not whole.size:
        reason, offset = impostor or "the file is empty", 0
    raise FormatError(reason, source.name, offset)


def _place(kind: type[Message], source: Input, span: tuple[int, int], offset: int) -> str:
    """The path of fields down to `offset`. It is worked out only when there is an error."""
    steps: list[str] = []
    while len(steps) <= MAX_DEPTH and (step := _step(kind, source, span, offset)):
        name, kind, span = step
        steps.append(name)
    return ".".join(steps if len(steps) <= 16 else [*steps[:8], "(...)", *steps[-7:]])


def _step(
    kind: type[Message], source: Input, span: tuple[int, int], offset: int
) -> tuple[str, type[Message], tuple[int, int]] | None:
    """The child message that holds `offset`."""
    seen: Counter[int] = Counter()
    # A source that fetches may have been closed since the error, or have lost its server.
    with contextlib.suppress(WireError, ValueError, OSError):
        for key, at, value, end in scan(source, span):
            if at >= offset:
                break
            field = kind._by_key.get(key)
            if key & 7 != LENGTH or not isinstance(field, Holder):
                continue
            for start, stop in [(value, end)] if type(value) is int else value.T.tolist():
                if start <= offset < stop or start == offset == stop:
                    position = f"[{seen[key]}]" if field.repeated else ""
                    return field.proto + position, field.kind, (start, stop)
                seen[key] += 1
    return None
