"""Changes a model's IR version: on request, or because an edit has added what needs a newer one."""

from __future__ import annotations

from collections.abc import Iterator

from .. import ints
from ..errors import EditError
from ..graph.bodies import Body
from ..graph.replace import keep_children_at, materialize_generators
from ..graph.scopes import Scope, rewrite_bodies
from ..ir.bulk.grouping import first_alike, representatives
from ..ir.datatype import LAYOUTS, DataType
from ..ir.display.text import quoted
from ..ir.graph import Graph
from ..ir.internals import check_depth, fields_of, needs_ir_version
from ..ir.ir_version import NEWEST, OLDEST, WEIGHTS_APART, own_needs
from ..ir.model import Model
from ..ir.proto.lists import is_stored
from ..ir.proto.message import Message
from ..ir.proto.message_fields import message_fields
from ..ir.types import Type, _ShapedType
from .value_info import inner_field

# No IR version depends on these, so of the messages that differ only in them, one is read.
_NO_NEED = ("name", "inputs", "outputs", "doc_string", "raw_data", "external_data")


def set_ir_version(model: Model, version: int, *, force: bool = False) -> Model:
    """The model with the IR version `version`, for a runtime that refuses newer ones.

    Without `force`, raises EditError if the model has an opset, a type or a field that needs more.

    >>> edit.set_ir_version(lx.open("model.onnx"), 11).ir_version
    11
    """
    if not OLDEST <= version <= NEWEST:
        raise EditError(f"the IR version must be from {OLDEST} to {NEWEST}, not {version}")
    materialize_generators(model)
    if version < model.ir_version and not force:
        need, cause = max(_needs(model, "the model"), key=lambda found: found[0], default=(0, ""))
        if need > version:
            raise EditError(
                f"IR version {version} is too old: {cause}, which needs {need}; "
                "force=True sets it all the same"
            )
    return raise_ir_version(model, version).replace(ir_version=version)


def raise_ir_version(model: Model, least: int) -> Model:
    """The model with an IR version of `least` or more.

    Before version 4, weights are listed as inputs and are constants. From then on, one that is
    listed can be overridden. So they leave the inputs, and stay constants.
    """
    if needs_ir_version(model) or (old := model.ir_version) >= least:
        return model
    if old < WEIGHTS_APART <= least:
        model = rewrite_bodies(model, drop_weight_inputs)
    if old < OLDEST and not model.opsets:
        model = model.replace(opsets={"": 1})
    return model.replace(ir_version=least)


def drop_weight_inputs(scope: Scope, body: Body) -> Body:
    """`body` without the inputs that are initializers too."""
    weights = ints.take(scope.index.weight_positions, scope.index.inputs)
    kept = ints.where(lambda position: position < 0, weights)
    return keep_children_at(body, "inputs", kept) if isinstance(body, Graph) else body


def ir_version_of(kind: Type | DataType | None) -> int:
    """The IR version that has the element type of `kind`, at any depth."""
    if isinstance(kind, DataType):
        return LAYOUTS[kind].ir_version if kind in LAYOUTS else OLDEST
    if isinstance(kind, _ShapedType):
        return ir_version_of(kind.dtype)
    return OLDEST if kind is None else ir_version_of(getattr(kind, inner_field(kind), None))


def _needs(message: Message, subject: str, depth: int = 0) -> Iterator[tuple[int, str]]:
    """Each IR version that something in `message` needs, with the cause."""
    check_depth(message, depth)
    if name := getattr(message, "name", ""):
        kind = type(message).__name__.lower().replace("valueinfo", "value")
        subject = f"{kind} {quoted(name)}"
    for need, what in own_needs(message):
        yield need, f"{subject} has {what}"
    for field in message_fields(message):
        children = field.children(message)
        if is_stored(children) and children:
            fields = fields_of(field.kind)
            firsts = first_alike(children, [fields[name] for name in _NO_NEED if name in fields])
            children = [children[at] for at in representatives(firsts)]
        for child in children:
            yield from _needs(child, subject, depth + 1)
