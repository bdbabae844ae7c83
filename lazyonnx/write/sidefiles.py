"""The files that onnxruntime's EPContext nodes name: graphs that were compiled for a device."""

from __future__ import annotations

import filecmp
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from ..errors import ExternalDataError, FormatError, SaveError
from ..graph.operators import op_counts
from ..graph.scopes import walk
from ..ir.bulk.find_tensors import may_contain
from ..ir.internals import as_stored, source_of
from ..ir.model import Model
from ..ir.node import Node
from ..ir.proto.source import Source
from ..storage.external_data import DataFolder
from ..storage.maps import Identity, same_region
from ..storage.output.atomic_file import AtomicFile
from ..storage.output.copy_range import write_region
from ..storage.paths import identity_at

if TYPE_CHECKING:
    from ..storage.siblings import Siblings

Keep = Callable[[str, str, str, Identity | None], bool]

_DOMAIN, _OPERATOR = "com.microsoft", "EPContext"
_SEARCHED: WeakKeyDictionary[Source, list[str]] = WeakKeyDictionary()


def side_files(model: Model) -> list[str]:
    """Their locations, relative to the model's folder, as the model is stored."""
    source = source_of(model)
    if source is None or _DOMAIN not in model.opsets:
        return []
    if source not in _SEARCHED:
        _SEARCHED[source] = _search(as_stored(model), source)
    return _SEARCHED[source]


def _search(model: Model, source: Source) -> list[str]:
    # Searching the bytes of a remote model would download its weights.
    if source.has(0, source.whole.size) and not may_contain(model, _OPERATOR.encode()):
        return []
    bodies = (scope.body for scope in walk(model) if _OPERATOR in op_counts(scope.body, False))
    return [*dict.fromkeys(name for body in bodies for name in _named_by(body.nodes))]


def _named_by(nodes: Iterable[Node]) -> Iterator[str]:
    for node in nodes:
        if node.op_type == _OPERATOR and node.domain == _DOMAIN:
            # By default the attribute holds the compiled graph itself.
            mode, context = map(node.attributes.get, ("embed_mode", "ep_cache_context"))
            location = context.value if context and mode and mode.value == 0 else None
            if location and isinstance(location, str):
                yield location


class SideFiles:
    """Brings the side files of the `inputs` to an output at `path`, under the same names."""

    def __init__(self, path: str, inputs: Iterable[Model]) -> None:
        self.files: list[AtomicFile] = []
        self._folder, self._output = os.path.split(path)
        self._homes: dict[str, list[DataFolder | Siblings | None]] = {}
        """For each location, the data folders of the inputs that name it."""
        for model in inputs:
            if source := source_of(model):
                for location in _readable_side_files(model):
                    self._homes.setdefault(location, []).append(source.data)

    @property
    def may_be_needed(self) -> bool:
        return bool(self._homes)

    def bring(self, written: Model, keep: Keep, create: Callable[[str], AtomicFile]) -> None:
        """Copy those that the `written` model names, and `keep` those that are there already."""
        for location in filter(self._homes.__contains__, side_files(written)):
            if os.path.normpath(location).casefold() == self._output.casefold():
                raise SaveError(f"an {_OPERATOR} node's file is {location!r}; choose another name")
            home = self._only_home(location)
            if isinstance(home, DataFolder) and home.folder == self._folder:
                path = os.path.join(self._folder, location)
                keep(location, os.path.realpath(path), _OPERATOR, identity_at(path))
                continue
            try:
                self._bring(location, home, keep, create)
            except ExternalDataError as error:
                reason = f"the file {location!r} of an {_OPERATOR} node {error.reason}"
                raise SaveError(reason) from None

    def check_names(self) -> None:
        """Refuse to replace a file that has appeared since, unless it has the same bytes."""
        for file in [file for file in self.files if os.path.lexists(file.path)]:
            if not filecmp.cmp(file.temporary, file.path, shallow=False):
                raise _name_taken(file.path)
            self.files.remove(file)

    def _only_home(self, location: str) -> DataFolder | Siblings | None:
        """Where to take a file from. Inputs that name it must have the same bytes in it."""
        home, *others = self._homes[location]
        for other in filter(None, others):
            if home and other is not home:
                files = home.open(location, _OPERATOR), other.open(location, _OPERATOR)
                if not same_region(*files):
                    raise SaveError(f"two inputs have different {_OPERATOR} files {location!r}")
        return home

    def _bring(
        self,
        location: str,
        home: DataFolder | Siblings | None,
        keep: Keep,
        create: Callable[[str], AtomicFile],
    ) -> None:
        here = DataFolder(self._folder)
        path = here.resolve(location, _OPERATOR)
        seen = identity_at(path)
        # A model that was decoded from bytes has no folder, so its file must be here already.
        region = (home or here).open(location, _OPERATOR)
        if seen is None:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            self.files.append(create(path))
            write_region(self.files[-1], region)
        elif not same_region(region, here.open(location, _OPERATOR)):
            raise _name_taken(path)
        if not keep(location, path, _OPERATOR, seen):
            raise _name_taken(path)


def _readable_side_files(model: Model) -> list[str]:
    """A model whose nodes are damaged can still be saved."""
    try:
        return side_files(model)
    except FormatError:
        return []


def _name_taken(path: str) -> SaveError:
    return SaveError(
        f"an {_OPERATOR} node's file must go to {path}, where there is a different one; "
        "remove that, or save in another folder"
    )
