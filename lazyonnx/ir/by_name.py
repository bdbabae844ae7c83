"""A list of messages, seen as a mapping from their names."""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from typing import TYPE_CHECKING, Any

from ..errors import MissingNameError
from .message import M, represent

if TYPE_CHECKING:
    from .sequences import Messages


class ByName(Mapping[str, M]):
    """Messages by their names, in file order. A name that repeats is listed each time, and
    looking it up gives the last, as it does in `onnx`."""

    def __init__(self, messages: Messages[M], noun: str) -> None:
        self.messages = messages
        self._noun = noun
        self._positions: dict[str, int] | None = None

    def __getitem__(self, name: str) -> M:
        positions = self._all_positions()
        if name not in positions:
            raise MissingNameError(name, self._noun, positions.keys)
        return self.messages[positions[name]]

    def __contains__(self, name: object) -> bool:
        return name in self._all_positions()

    def __iter__(self) -> Iterator[str]:
        return self.messages._names(keep_offsets=False)

    def __len__(self) -> int:
        return len(self.messages)

    def __bool__(self) -> bool:
        return bool(self.messages)

    def __repr__(self) -> str:
        return represent(self)

    def _ipython_key_completions_(self) -> list[str]:
        return self.messages._ipython_key_completions_()

    def values(self) -> ValuesView[M]:
        return _Values(self)

    def items(self) -> ItemsView[str, M]:
        return _Items(self)

    def _all_positions(self) -> dict[str, int]:
        if self._positions is None:
            names = self.messages._names(keep_offsets=True)
            self._positions = {name: at for at, name in enumerate(names)}
        return self._positions


class _Values(ValuesView[Any]):
    _mapping: ByName[Any]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._mapping.messages)


class _Items(ItemsView[str, Any]):
    _mapping: ByName[Any]

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return ((message.name, message) for message in self._mapping.messages)
