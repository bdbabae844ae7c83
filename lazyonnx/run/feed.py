"""Checks a feed against a model's inputs, and adds the empty caches that it leaves out."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import EditError, MissingNameError
from ..graph.bodies import input_names
from ..graph.operators import nodes_of
from ..infer import infer
from ..ir.datatype import LAYOUTS, DataType
from ..ir.display.text import quoted, shape_text, type_text
from ..ir.model import Model
from ..ir.types import TensorType, ValueInfo
from ..ir.values.codec import type_of
from ..passes.set_shapes import contradicts
from ..schema.attributes import attribute_of
from ..wire.bulk import Array

Feed = dict[str, Any]

_CACHE = re.compile("past|cache", re.IGNORECASE)
_LENGTH = re.compile("past|seq|len", re.IGNORECASE)


def feeds_for(a: Model, b: Model, given: Mapping[str, Any]) -> tuple[Feed, Feed]:
    """The feed of each model. `b` may take floats of another width than `a`, and gets those."""
    first = _feed_for(a, "A", given)
    converted = dict(given)
    for value in b.graph.inputs:
        array, kind = first.get(value.name), value.type
        has_floats = isinstance(array, np.ndarray) and array.dtype.kind == "f"
        if has_floats and isinstance(kind, TensorType) and kind.dtype.is_float:
            converted[value.name] = first[value.name].astype(LAYOUTS[kind.dtype].values, copy=False)
    second = _feed_for(b, "B", converted)
    known = [*input_names(a.graph), *input_names(b.graph)]
    for name in given:
        if name not in known:
            raise MissingNameError(name, "input", known.copy)
    return first, second


def _feed_for(model: Model, label: str, given: Mapping[str, Any]) -> Feed:
    feed, sizes = Feed(), dict[object, int]()
    for value in model.graph.inputs:
        if value.name not in given:
            continue
        feed[value.name] = given[value.name]
        if isinstance(value.type, TensorType):
            array = feed[value.name] = _check_array(value, label, np.asarray(given[value.name]))
            dims = zip(value.type.shape or (), array.shape, strict=False)
            sizes |= {dim: size for dim, size in dims if isinstance(dim, str)}
    stored = model.graph.initializers
    if lacking := [v for v in model.graph.inputs if v.name not in feed and v.name not in stored]:
        sizes = _head_sizes(model) | sizes
    return feed | {value.name: _empty_array(value, label, sizes) for value in lacking}


def _head_sizes(model: Model) -> dict[object, int]:
    """onnxruntime-genai leaves a cache's last dim open. The query's width and heads give it."""
    nodes, sizes = model.graph.nodes, dict[object, int]()
    positions = nodes_of(nodes, {"GroupQueryAttention"})
    types = infer(model).graph if positions else None
    for node in nodes.at(positions):
        query, key, _, cache, *_ = *node.inputs, *[""] * 4
        heads = attribute_of(node, "num_heads", 1)
        if not key:  # the query has the keys and values beside it
            heads += 2 * attribute_of(node, "kv_num_heads", 0)
        width, size = (types and (types[name].shape or [None])[-1] for name in (query, cache))
        if isinstance(width, int) and heads > 0:
            sizes[str(size)] = width // heads
    return sizes


def _check_array(value: ValueInfo, label: str, array: Array) -> Array:
    kind = value.type
    assert isinstance(kind, TensorType)
    wrong_shape = kind.shape is not None and contradicts(kind.shape, array.shape)
    if wrong_shape or kind.dtype not in (DataType.UNDEFINED, type_of(array)):
        raise EditError(
            f"input {quoted(value.name)} of {label} is {type_text(kind)}, but the feed has "
            f"{type_of(array).name} {shape_text(array.shape)}"
        )
    return array.astype(array.dtype.newbyteorder("="), copy=False)  # runtimes ignore the order


def _empty_array(value: ValueInfo, label: str, sizes: Mapping[object, int]) -> Array:
    """The value of an input that has a dim of 0, or that is a cache, whose length is then 0."""
    kind = value.type
    lack = f"the feed lacks input {quoted(value.name)} of {label}, which is {type_text(kind)}"
    if not isinstance(kind, TensorType) or kind.shape is None or kind.dtype not in LAYOUTS:
        raise EditError(lack)
    shape = [dim if isinstance(dim, int) and dim >= 0 else sizes.get(dim) for dim in kind.shape]
    open_axes = [axis for axis, size in enumerate(shape) if size is None]
    if kind.dtype.is_float and _CACHE.search(value.name) and 0 not in shape:
        lengths = [axis for axis in open_axes if _LENGTH.search(str(kind.shape[axis]))]
        for axis in lengths or open_axes[-1:]:
            shape[axis] = 0
    if 0 not in shape:
        raise EditError(lack)
    if None in shape:
        unknown = kind.shape[shape.index(None)]
        raise EditError(f"{lack}; it may be empty, but nothing gives the size of {unknown}")
    return np.zeros([size or 0 for size in shape], LAYOUTS[kind.dtype].values)
