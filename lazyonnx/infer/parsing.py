"""Reads a dim's spelling back."""

from __future__ import annotations

import ast
from functools import lru_cache, reduce

from .dims import LONGEST, Dim, symbol
from .ordering import OPERATIONS

_SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%"}


@lru_cache(1024)
def parse_dim(text: str) -> Dim:
    """The expression that `text` spells with `+ - * // % min max`, or else a symbol so named."""
    if text.isidentifier() or len(text) > LONGEST or not _SPELLING.issuperset(text):
        return symbol(text)
    try:
        return _evaluate(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, ArithmeticError):
        return symbol(text)


_SPELLING = frozenset("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_+-*/%(), ")


def _evaluate(node: ast.expr) -> Dim:
    match node:
        case ast.Constant(value=int(number)):
            return int(number)
        case ast.Name(id=name):
            return symbol(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_evaluate(operand)
        case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _SIGNS:
            return OPERATIONS[_SIGNS[type(sign)]](_evaluate(left), _evaluate(right))
        case ast.Call(func=ast.Name(id="min" | "max" as name), args=[_, _, *_], keywords=[]):
            return reduce(OPERATIONS[name], map(_evaluate, node.args))
    raise ValueError("not an expression of sizes")
