"""Infers the element type, symbolic shape and, for small tensors, the contents of every value.

    found = infer(model)
    value = found.graph["hidden"]            # a `Value`; `UNKNOWN` for a name that is not there
    value.dtype, value.shape, value.contents # UNDEFINED, None and None where not known
    value.to_type()                          # a `Type` to declare, or None
    found.of(scope)["x"]                     # in any `Scope` of `graph.scopes.walk(model)`
    found.contradictions                     # nodes that cannot run, and wrong declarations

For a function, `of` gives what holds in all of its calls, or None if it is never called.

A dim or an element of `contents` is an int or an `Expr`, which takes `+ - * // %` and prints as
Python. An element may also be a float, or None if it is not known. `expr.symbols` outside
`found.input_symbols` stand for sizes that depend on values. `substitute(dim, {"batch": 2})` gives
a size, `declared_dim(dim)` what a file would hold, and `parse_dim(text)` reads that back. In a
function or a sequence a dim may be None. An initializer that is also an input has no contents,
except before IR version 4, where all had to be inputs.

`infer(model, inputs={"x": TensorType(...)})` overrides the types of inputs, and then believes no
inner shape. `infer(model, declarations=False)` ignores `value_info` and the outputs' types. By
default those are checked, and believed only for a value of which not even the rank follows, as
after an unknown operator; once one is found to be out of date, no declared shape is believed.
`equal_symbols=False` gives each open dim of the inputs a symbol of its own, whatever its name.
`confirm=True` keeps the names, but makes None of each number that rests on them: for what is
to be written into a model. `as_onnx=True` gives `onnx`'s number, in place of a new symbol, to a
size that onnxruntime computes otherwise: that is how onnxruntime sees a model as it loads it.

For many values, avoid names: `body.numbers[id]`, with the ids of the body's index, is a place in
`body.table.values`, and values of one type share a place.
"""

from .dims import Dim, Expr, product, symbol
from .driver import infer
from .ordering import substitute
from .parsing import parse_dim
from .results import BodyTypes, Contradiction, Inference
from .values import UNKNOWN, Value, declared_dim

__all__ = [
    "UNKNOWN",
    "BodyTypes",
    "Contradiction",
    "Dim",
    "Expr",
    "Inference",
    "Value",
    "declared_dim",
    "infer",
    "parse_dim",
    "product",
    "substitute",
    "symbol",
]
