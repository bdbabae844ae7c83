"""What a conversion can ask about the model as it was. Nothing is inferred until it asks."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from ...editor.editor import Editor
from ...editor.prune import drop_unused_functions
from ...graph.scopes import Scope
from ...ir.datatype import DataType
from ...ir.graph import Function
from ...ir.model import Model
from ...ir.opsets import FunctionKey, call_key, function_key
from ...schema.meaning import Values

if TYPE_CHECKING:
    from ...infer import Value


class KnownValues(Values):
    """Answers for the names of `scope`, which the pass moves from body to body."""

    def __init__(self, model: Model) -> None:
        # A declared shape may be out of date. Runtimes check a declared element type.
        self._inferred, self._declared = Editor(model, trust=False), Editor(model)
        self.scope = self._inferred.main
        self.questions = 0
        """How many have been asked about values."""
        self._given: dict[object, bool] = {}

    def dtype(self, name: str) -> DataType:
        return self._typed(name).dtype

    def type(self, name: str) -> str:
        return _spell_type(self._typed(name))

    def shape(self, name: str) -> tuple[Any, ...] | None:
        return self._value(name).shape

    def contents(self, name: str) -> tuple[Any, ...] | None:
        found = self._value(name).contents
        return found if found and all(isinstance(each, (int, float)) for each in found) else None

    def is_used(self, name: str) -> bool:
        self.questions += 1
        editor, scope = self._inferred, self.scope
        return bool(name and (editor.consumers(scope, name) or editor.is_output(scope, name)))

    def is_always_given(self, attribute: str, scope: Scope | None = None) -> bool:
        """Whether an attribute of the function around a scope has a value in every call."""
        function = (scope or self.scope).root.body
        if not isinstance(function, Function):
            return False
        key = function_key(function)
        if (key, attribute) not in self._given:
            self._given[key, attribute] = False  # functions may call each other in a cycle
            calls = (ref for ref in self._inferred.nodes(key[1]) if call_key(ref.node) == key)
            passed = ((ref.scope, ref.node.attributes.get(attribute)) for ref in calls)
            self._given[key, attribute] = attribute in function.attribute_defaults or all(
                each
                and (not each.ref_attr_name or self.is_always_given(each.ref_attr_name, caller))
                for caller, each in passed
            )
        return self._given[key, attribute]

    def is_never_called(self) -> bool:
        """Whether the scope is in a function that no node calls, whose values have no types."""
        function = self.scope.root.body
        return isinstance(function, Function) and function_key(function) not in self._called

    @cached_property
    def _called(self) -> set[FunctionKey]:
        return {*map(function_key, drop_unused_functions(self._inferred.model).functions)}

    def _value(self, name: str) -> Value:
        self.questions += 1
        return self._inferred.type(self.scope, name)

    def _typed(self, name: str) -> Value:
        value = self._value(name)
        return value if _spell_type(value) else self._declared.type(self.scope, name)


def _spell_type(value: Value | None) -> str:
    if value is None:
        return ""
    if value.kind == "tensor":
        return f"tensor({value.dtype.name.lower()})" if value.dtype else ""
    outer = {"sequence": "seq", "optional": "optional"}.get(value.kind)
    inner = _spell_type(value.element)
    return f"{outer}({inner})" if outer and inner else ""
