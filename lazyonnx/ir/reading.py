"""Opens files and buffers, and says what is wrong with those that are not ONNX."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from functools import partial

from ..errors import FormatError
from ..storage.atomic import Bytes, StrPath
from ..wire.scalars import LENGTH, Buffer, Input, WireError
from ..wire.scan import scan
from .message import MAX_DEPTH, Holder, M, Message
from .model import Model
from .source import Source
from .tensor import Tensor

# What people most often have in place of a model, by how the file begins.
_IMPOSTORS = {
    rb"(\xef\xbb\xbf)?version https://git-lfs": "this is a Git LFS pointer, not the file itself; "
    "fetch that with `git lfs pull`, or download it from the repository's page",
    rb"(\xef\xbb\xbf)?\s*<(?i:!doctype|html|head|\?xml)": "this is an HTML or XML page, not ONNX; "
    "a download may have saved the page that links to the file",
    rb"PK\x03\x04": "this is a zip archive (such as a PyTorch checkpoint), not ONNX",
    rb"\x1f\x8b": "this is gzip data, not ONNX; unpack it first",
    rb"(?s).{4}\0{4}\{\"": "this is a safetensors file, not ONNX",
    rb"\xff\xfe|\xfe\xff|[\t\n\r -~\x80-\xff]{4,}\Z": "this is a text file, not binary ONNX",
}


def open(path: StrPath, *, data_dir: StrPath | None = None) -> Model:
    """Map a model file and return a view of it, having read only its top-level fields.

    External data is sought beside `path`, or in `data_dir`.
    """
    return _root(Model, Source.from_file(path, data_dir, partial(_place, Model)))


def decode_model(buffer: Bytes, *, data_dir: StrPath | None = None) -> Model:
    """A view of a model that is already in memory. The buffer is not copied."""
    return _root(Model, Source.from_buffer(buffer, data_dir, partial(_place, Model)))


def open_tensor(path: StrPath, *, data_dir: StrPath | None = None) -> Tensor:
    """Map a file that holds a lone TensorProto, such as `input_0.pb`."""
    return _root(Tensor, Source.from_file(path, data_dir, partial(_place, Tensor)))


def _root(kind: type[M], source: Source) -> M:
    size = len(source.buffer)
    root = kind._view(source, (0, size), 0)
    needed, lack = (Model.graph, "graph") if kind is Model else (Tensor.dtype, "element type")
    try:
        if needed.key in root._fields_found():
            return root
        reason, offset = f"the {kind.__name__.lower()} has no {lack}", 0
    except FormatError as error:
        reason, offset = error.reason, error.offset or 0
        if re.search("are present|cut short", reason):
            reason = f"the file is truncated, or is not ONNX: {reason}"
    head = bytes(source.buffer[:512])
    impostor = next((what for start, what in _IMPOSTORS.items() if re.match(start, head)), None)
    source.close()
    if impostor or not size:
        reason, offset = impostor or "the file is empty", 0
    raise FormatError(reason, source.path, offset)


def _place(kind: type[Message], buffer: Buffer, offset: int) -> str:
    """The path of fields down to `offset`. It is worked out only when there is an error."""
    steps: list[str] = []
    span = (0, len(buffer))
    while len(steps) <= MAX_DEPTH and (step := _step(kind, Input(buffer), span, offset)):
        name, kind, span = step
        steps.append(name)
    return ".".join(steps if len(steps) <= 16 else [*steps[:8], "(...)", *steps[-7:]])


def _step(
    kind: type[Message], source: Input, span: tuple[int, int], offset: int
) -> tuple[str, type[Message], tuple[int, int]] | None:
    """The child message that holds `offset`."""
    seen: Counter[int] = Counter()
    with contextlib.suppress(WireError):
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
