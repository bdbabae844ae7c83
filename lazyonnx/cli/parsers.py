"""Reads the values of the flags that edits take: NAME=VALUE, shapes, types and tensors' files."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterable
from typing import TypeVar

from .. import edit
from ..ir import type_strings
from ..ir.open import open_tensor
from ..ir.tensor import Tensor
from ..ir.types import TensorType

T = TypeVar("T")


def assignment(convert: Callable[[str], T]) -> Callable[[str], tuple[str, T]]:
    """A parser of NAME=VALUE. Where the value is free text, it takes any further "="."""

    def parse(text: str) -> tuple[str, T]:
        name, equals, value = text.partition("=") if convert is str else text.rpartition("=")
        if not equals:
            raise argparse.ArgumentTypeError(f"{text!r} needs an = between the name and the value")
        return name, convert(value)

    return parse


def by_name(pairs: Iterable[tuple[str, T]]) -> dict[str, T]:
    named: dict[str, T] = {}
    for name, value in pairs:
        if name in named:
            raise ValueError(f"{name!r} is given more than once")
        named[name] = value
    return named


def _for_a_flag(parse: Callable[[str], T]) -> Callable[[str], T]:
    """`parse`, raising the one error whose message argparse shows."""

    def parse_flag(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse_flag


parse_shape = _for_a_flag(type_strings.parse_shape)
parse_dim = _for_a_flag(type_strings.parse_dim)


def open_values(path: str) -> Tensor:
    return open_tensor(path) if path.lower().endswith(".pb") else edit.open_npy(path)


def add_types(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--type",
        action="append",
        default=[],
        type=assignment(_for_a_flag(TensorType)),
        metavar="NAME=TYPE",
        help="the type of an input or output, as in h=float[N,384], where the model has none",
    )


def parse_symbol(text: str) -> str:
    if isinstance(symbol := parse_dim(text), int):
        raise argparse.ArgumentTypeError(
            f"takes a symbol such as N; for a batch of {symbol}, then use --set-dim N={symbol}"
        )
    return symbol
