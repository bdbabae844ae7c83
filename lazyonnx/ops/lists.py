"""The value of a list attribute, and the annotations that ask for one."""

from __future__ import annotations

from array import array
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from ..ir.tensor import Tensor

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Floats: TypeAlias = Sequence[float] | NDArray[np.floating[Any] | np.integer[Any]]
    Ints: TypeAlias = Sequence[int] | NDArray[np.integer[Any] | np.bool_]
    Strings: TypeAlias = Sequence[str] | NDArray[np.str_ | np.bytes_ | np.object_]
    TensorLike: TypeAlias = Tensor | NDArray[Any]
else:
    # Annotations are read when a class is defined, and that must not import numpy.
    Floats, Ints, Strings, TensorLike = Sequence[float], Sequence[int], Sequence[str], Tensor

_SHOWN = 8


class FrozenList(Sequence[Any]):
    """An immutable list that equals a list or tuple of the same values.

    Numbers stay packed, because a forest has millions; `np.asarray` gives them without a copy.
    Floats compare as the float32 that a file would hold.
    """

    __slots__ = ("_items",)

    def __init__(self, items: array[Any] | tuple[str, ...]) -> None:
        self._items = items

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __getitem__(self, position: Any) -> Any:
        found = self._items[position]
        return FrozenList(found) if isinstance(position, slice) else found

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        import numpy as np

        if isinstance(self._items, tuple):
            return np.array(self._items, dtype or object)
        values = np.asarray(memoryview(self._items).toreadonly())
        return values.astype(dtype or values.dtype, copy=bool(copy))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, (FrozenList, list, tuple)):
            return NotImplemented
        theirs = other._items if isinstance(other, FrozenList) else other
        try:
            return self._as_stored(self._items) == self._as_stored(theirs)
        except (TypeError, OverflowError):
            return False

    def __hash__(self) -> int:
        return hash(self._as_stored(self._items))

    def __repr__(self) -> str:
        hidden = len(self) - _SHOWN
        tail = [f"... {hidden:,} more"] if hidden > 0 else []
        return f"[{', '.join([*map(repr, self._items[:_SHOWN]), *tail])}]"

    def _as_stored(self, items: Sequence[Any]) -> object:
        if isinstance(self._items, tuple):
            return tuple(items)
        # As bytes, so that NaN equals itself.
        return array("q" if self._items.typecode == "q" else "f", items).tobytes()
