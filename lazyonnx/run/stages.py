"""Cuts a model into stages that fit in memory, and runs them with every value exposed.

A stage is a run of the nodes that depend on the inputs. What follows from weights alone is computed
again by each stage that needs it. With room for one matrix:

    t = Transpose(w1)
    h = MatMul(x, t)      stage 1: takes x; has w1 and the Transpose; gives h and a
    a = Relu(h)
    y = MatMul(a, w2)     stage 2: takes a; has w2; gives y
"""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ..editor.editor import Editor
from ..editor.new_nodes import Draft
from ..editor.prune import drop_unused_functions, keep_live
from ..errors import EditError
from ..graph.constants import stored_value
from ..graph.fresh_names import FreshNames
from ..graph.order import liveness
from ..graph.rename import rename_shadowing
from ..graph.replace import map_children_at
from ..graph.scopes import Scope
from ..infer import Value, infer
from ..ir.datatype import LAYOUTS, DataType
from ..ir.display.text import clipped, node_text
from ..ir.model import Model
from ..ir.node import Node
from ..ir.open import open as open_model
from ..ir.tensor import Tensor
from ..ir.types import SequenceType, TensorType, Type, ValueInfo
from ..ir.values.codec import type_of
from ..passes.split import made_from_inputs
from ..write.save import save
from ..write.skeleton import with_own_weights

Runtime = Callable[[str], Any]
"""Takes the path of a model, and gives an object with `run(None, feed)`."""

MOST_BYTES = 48 << 20
"""What a stage may have of weights and values together, unless one node has more."""
_MOST_NODES = 2000  # for values whose sizes are not known


class Stage(NamedTuple):
    positions: list[int]
    """Its nodes, but for those that depend on no input."""
    outputs: list[str]
    needed_later: frozenset[str]
    """The values of this and earlier stages that later ones read."""
    weight_bytes: int


class StagedModel:
    """A model, and the stages in which it runs on `feed`. `label` names it in messages."""

    def __init__(self, model: Model, label: str, feed: Mapping[str, Any]) -> None:
        self.model, self.label, self.scope = model, label, Scope(model.graph)
        index = self.scope.index
        given = {name: _type_of(value, shaped=True) for name, value in feed.items()}
        self._types = infer(model, inputs=given).graph
        live = liveness(index, index.outputs).nodes
        made = made_from_inputs(model, index, live, [*map(index.names.add, feed)])
        self._varying = {*made, *map(index.names.add, feed)}
        self.stages = [*self._plan([*dict.fromkeys(map(index.producer, made))])]

    def _plan(self, order: list[int]) -> Iterator[Stage]:
        index, text = self.scope.index, self.scope.index.names.text
        last_read = {v: step for step, at in enumerate(order) for v in index.reads[at]}
        results = {*index.outputs}
        alive = {v for v in self._varying if index.producer(v) < 0 and v in last_read}
        positions, outputs, counted = list[int](), list[int](), set[int]()
        weight_bytes = value_bytes = 0
        for step, at in enumerate(order):
            made = [*filter(None, index.node_outputs[at])]
            more = self._weight_bytes(at, counted)
            size = sum(_nbytes(self._types.by_id(value)) for value in made)
            total = weight_bytes + value_bytes + more + size
            is_full = (total > MOST_BYTES and (more or size)) or len(positions) >= _MOST_NODES
            if positions and is_full and all(self._can_cross(value) for value in alive):
                yield Stage(
                    positions, [*map(text, outputs)], frozenset(map(text, alive)), weight_bytes
                )
                positions, outputs, counted, weight_bytes, value_bytes = [], [], set(), 0, 0
                more = self._weight_bytes(at, counted)
            positions.append(at)
            outputs += (value for value in made if value in results or self._can_cross(value))
            weight_bytes, value_bytes = weight_bytes + more, value_bytes + size
            alive.update(value for value in made if value in last_read)
            alive.difference_update(value for value in index.reads[at] if last_read[value] == step)
        outputs += (value for value in results if value not in self._varying)
        if outputs:
            yield Stage(positions, [*map(text, outputs)], frozenset(), weight_bytes)

    def _weight_bytes(self, position: int, counted: set[int]) -> int:
        """The bytes of the weights behind one node that are not yet `counted`."""
        index, total = self.scope.index, 0
        waiting = [*index.reads[position]]
        while waiting:
            if (value := waiting.pop()) and value not in self._varying and value not in counted:
                counted.add(value)
                total += _nbytes(self._types.by_id(value))
                if index.producer(value) >= 0:
                    waiting += index.reads[index.producer(value)]
        return total

    def _can_cross(self, value: int) -> bool:
        """Whether a runtime can give a value as an array. numpy has no bfloat16, for one."""
        found = self._types.by_id(value)
        is_native = found.dtype not in LAYOUTS or LAYOUTS[found.dtype].native
        return self.scope.index.producer(value) < 0 or (found.kind == "tensor" and is_native)

    def weight_name(self, position: int) -> str | None:
        """The first initializer of more than one element that a node reads."""
        for name in self.scope.index.nodes[position].inputs:
            tensor = stored_value(self.scope, name)
            if isinstance(tensor, Tensor) and tensor.size > 1:
                return name
        return None

    @contextmanager
    def write(self, stage: Stage, values: Mapping[str, Any]) -> Iterator[StageFile]:
        """A stage in a temporary folder. `values` has those that earlier stages left for it."""
        index, find = self.scope.index, self.scope.index.names.add
        inside = {value for at in stage.positions for value in index.node_outputs[at]}
        reads = {value for at in stage.positions for value in index.reads[at]}
        given = (reads & self._varying) - inside
        live = liveness(index, map(find, stage.outputs), given)
        graph = keep_live(self.model.graph, index, live, fed=given)
        names = sorted(index.names.text(value) for value in given if live.values[value])
        graph = graph.replace(
            inputs=[ValueInfo(name, _type_of(values[name])) for name in names],
            outputs=[self._declare(name) for name in stage.outputs],
            value_info=None,
        )
        model = drop_unused_functions(self.model.replace(graph=graph, training_info=None))
        halves = [
            name for name in stage.outputs if self._types.named(name).dtype == DataType.FLOAT16
        ]
        model = _force_rounding(rename_shadowing(model), halves)
        with tempfile.TemporaryDirectory(prefix="lazyonnx-") as folder:
            path = os.path.join(folder, "stage.onnx")
            save(with_own_weights(model), path, weights="external", align=True)
            yield StageFile(path, names, stage.outputs, self._describe(stage))

    def _declare(self, name: str) -> ValueInfo:
        found = self._types.named(name)
        known = found.kind == "tensor" and found.dtype
        return ValueInfo(name, TensorType(found.dtype) if known else None)

    def _describe(self, stage: Stage) -> str:
        text = f"stage {self.stages.index(stage) + 1} of {len(self.stages)} of {self.label}"
        if not stage.positions:
            return text
        return f"{text}, from {node_text(self.scope.index.nodes[stage.positions[0]])}"


class StageFile(NamedTuple):
    """A stage that is ready to run."""

    path: str
    inputs: list[str]
    outputs: list[str]
    description: str

    def run(self, runtime: Runtime, values: Mapping[str, Any]) -> dict[str, Any]:
        """Each output by its name."""
        try:
            with np.errstate(all="ignore"):
                results = runtime(self.path).run(None, {name: values[name] for name in self.inputs})
        except MemoryError:
            raise
        except Exception as error:
            reason = clipped(" ".join(str(error).split()) or type(error).__name__, 400)
            raise EditError(f"the runtime refuses {self.description}: {reason}") from error
        return dict(zip(self.outputs, results, strict=True))

    def with_given(self, given: Mapping[str, Any]) -> StageFile:
        """The stage in which nodes read these of its outputs from the feed. It still gives its own.

        It shares the weights' file.
        """
        path = os.path.join(os.path.dirname(self.path), "given.onnx")
        with open_model(self.path) as model:
            scope = Scope(graph := model.graph)
            index, fresh = scope.index, FreshNames(scope.walk())
            own = {name: fresh.numbered("own") for name in given if _is_made_and_read(scope, name)}

            def rename(node: Node) -> Node:
                return node.replace(outputs=[own.get(name, name) for name in node.outputs])

            makers = index.node_outputs.holding({*map(index.names.add, own)})
            graph = map_children_at(graph, "nodes", dict.fromkeys(makers), rename)
            graph = graph.replace(
                inputs=[*graph.inputs, *(ValueInfo(name, _type_of(given[name])) for name in own)],
                outputs=[
                    v.replace(name=own[v.name]) if v.name in own else v for v in graph.outputs
                ],
            )
            save(rename_shadowing(model.replace(graph=graph)), path)
        return self._replace(path=path, inputs=[*self.inputs, *own])


def _force_rounding(model: Model, names: list[str]) -> Model:
    """The model in which these float16 outputs are rounded before any node reads them.

    On a CPU, onnxruntime computes float16 in float32, and passes that from node to node. It cannot
    across a Reshape, for which it has a float16 kernel, if that gives an output.
    """
    editor = Editor(model)
    for name in names:
        if _is_made_and_read(editor.main, name) and (ref := editor.producer(editor.main, name)):
            wide, shape = editor.names.numbered("wide"), editor.names.numbered("shape")
            editor.set_output(ref, ref.node.outputs.index(name), wide)
            editor.insert(
                ref.scope, Draft("Shape", [wide], [shape]), Draft("Reshape", [wide, shape], [name])
            )
    return editor.finish()


def _is_made_and_read(scope: Scope, name: str) -> bool:
    value = scope.index.names.add(name)
    return scope.index.producer(value) >= 0 and bool(scope.index.consumers(value))


def _type_of(value: Any, *, shaped: bool = False) -> Type:
    """The type of what a runtime takes or gives. With shapes, it would check unused branches."""
    if isinstance(value, list):
        return SequenceType(_type_of(value[0]) if value else TensorType(DataType.FLOAT))
    array = np.asarray(value)
    return TensorType(type_of(array), array.shape if shaped else None)


def _nbytes(value: Value) -> int:
    """0 if it is not known."""
    if value.dtype not in LAYOUTS or value.shape is None:
        return 0
    sized = all(isinstance(dim, int) for dim in value.shape)
    return LAYOUTS[value.dtype].nbytes(math.prod(value.shape)) if sized else 0
