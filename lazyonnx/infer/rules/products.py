"""Matrix products and recurrent layers."""

from __future__ import annotations

from typing import Any

from ..call import Call, Outputs, rule
from ..values import Shape, dims_text


def multiplied(call: Call, a: Shape, b: Shape) -> Shape:
    """The shape of `numpy.matmul`."""
    call.require(bool(a and b), f"cannot multiply {dims_text(a)} and {dims_text(b)}")
    call.same(a[-1], b[-2] if len(b) > 1 else b[0], "cannot multiply", a, b)
    batch = call.broadcast(a[:-2], b[:-2], shown=(a, b))
    return batch + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


@rule("MatMul MatMulInteger QLinearMatMul")
def matmul(call: Call) -> Outputs:
    return multiplied(call, call.shape(0), call.shape(3 if call.op_type == "QLinearMatMul" else 1))


@rule("Gemm")
@rule("FusedGemm", "com.microsoft")
def gemm(call: Call) -> Outputs:
    a, b = call.shape(0) if call.opset >= 29 else call.shape(0, 2), call.shape(1, 2)
    if call.attribute("transA", 0):
        a = (*a[:-2], a[-1], a[-2])
    shape = multiplied(call, a, b[::-1] if call.attribute("transB", 0) else b)
    if call.opset >= 7 and (bias := call.input(2).shape) is not None:
        call.broadcast(shape, bias)
    return shape


@rule("GroupedMatMul")
def grouped_matmul(call: Call) -> Outputs:
    return (*call.shape(2, 2), call.shape(1, 3)[1 if call.attribute("transB") else 2])


@rule("Det")
def determinant(call: Call) -> Outputs:
    return call.shape(0)[:-2]


@rule("Einsum")
def einsum(call: Call) -> Outputs:
    equation = call.attribute("equation").replace(" ", "").replace("...", ".")
    left, arrow, right = equation.partition("->")
    sizes: dict[str, Any] = {}
    batch: Shape = ()
    for index, term in enumerate(left.split(",")):
        shape = call.shape(index) if "." in term else call.shape(index, len(term))
        before, dots, after = term.partition(".")
        end = len(shape) - len(after)
        call.require(end >= len(before), f"cannot read {dims_text(shape)} as {term!r}")
        if dots:
            batch = call.broadcast(batch, shape[len(before) : end])
        for letter, dim in zip(before + after, shape[: len(before)] + shape[end:], strict=True):
            shown = call.input(0).shape or (), shape
            (sizes[letter],) = call.broadcast((sizes.get(letter, 1),), (dim,), shown=shown)
    if not arrow:
        right = "." + "".join(sorted(letter for letter in sizes if left.count(letter) == 1))
    return tuple(dim for letter in right for dim in (batch if letter == "." else [sizes[letter]]))


@rule("GRU LSTM RNN")
def recurrent(call: Call) -> Outputs:
    first, second, _ = call.shape(0, 3)
    directions = 2 if call.attribute("direction") == "bidirectional" else 1
    hidden = call.attribute("hidden_size", None) or call.shape(2, 3)[2]
    if call.attribute("layout", 0):
        return [(first, second, directions, hidden), *[(first, directions, hidden)] * 2]
    return [(first, directions, second, hidden), *[(directions, second, hidden)] * 2]
