"""Tells a checkpoint's weight that a model does not use from one that it uses in another form."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ..graph.modules import lineage
from ..ir.display.text import quoted
from ..ir.tensor import Tensor
from .match_keys import Matches
from .parameter_names import Use

# Buffers that older checkpoints hold, and that training does not change.
_FIXED = re.compile(r"(^|\.)(inv_freq|masked_bias|causal_mask|(attn|attention)\.bias)$")
_BATCH_NORM = "a batch norm is folded into its Conv"


def changed_forms(matches: Matches, left: Mapping[str, Tensor]) -> dict[str, str]:
    """Those of the keys without a place that the model seems to use, each with the evidence."""
    suspects = {
        key: tensor
        for key, tensor in left.items()
        if tensor.dtype.is_float and not _FIXED.search(key) and not matches.is_unchanged(key)
    }
    if not suspects:
        return {}
    evidence, found = _Evidence(matches, left), {}
    for key, tensor in suspects.items():
        if (reason := evidence.about(key, tensor)) is not None:
            found[key] = reason
    # One reason is shown, and a batch norm is the cause of the others.
    return dict(sorted(found.items(), key=lambda item: item[1] != _BATCH_NORM))


class _Evidence:
    def __init__(self, matches: Matches, left: Mapping[str, Tensor]) -> None:
        self._matches, self._left = matches, left
        parameters = matches.parameters
        self._modules = {""}
        self._around_convs: set[str] = set()
        self._arguments: dict[str, str] = {}
        """The parameters that the exporter saw an operator take, each with that operator."""
        for modules in parameters.bodies:
            self._modules.update(outer for path in {*modules.of_nodes} for outer in lineage(path))
            for node, path in zip(modules.scope.body.nodes, modules.of_nodes, strict=True):
                if node.op_type in ("Conv", "ConvTranspose"):
                    for module in (path, *(name.rpartition(".")[0] for name in node.inputs[1:2])):
                        self._around_convs.update(["", *lineage(module)])
                if parameters.signature.state and (call := parameters.signature.call_of(node)):
                    self._arguments |= dict.fromkeys(call.parameters, call.operator)
        self._unexplained: dict[str, list[Use]] = {}
        self._computed: dict[str, Use] = {}
        for use in parameters.unexplained():
            if use not in matches.sources:
                self._unexplained.setdefault(use.module, []).append(use)
                self._computed[use.name or ""] = use
        self._guessed: dict[tuple[object, ...], list[Use]] = {}
        """The uses that got no key, and whose names come from the graph. By shape and ending."""
        for use in parameters.uses:
            if use.name and use.name != use.weight.name and use not in matches.sources:
                self._guessed.setdefault((use.shape, *use.name.split(".")[-2:]), []).append(use)
        self._open: dict[tuple[int, ...], list[Use]] = {}
        """The weights that got no key of their own. By shape, in any orientation."""
        for use in parameters.uses:
            if use.is_weight and (use not in matches.sources or matches.sources[use].tied):
                self._open.setdefault(_extent(use.shape), []).append(use)

    def about(self, key: str, tensor: Tensor) -> str | None:
        name = self._matches.prefix.name_for(key)
        module = name.rpartition(".")[0]
        statistics = key[: key.rfind(".") + 1] + "running_mean"
        if statistics in self._left and module.rpartition(".")[0] in self._around_convs:
            return _BATCH_NORM
        if key in self._matches.folded:
            if name in self._computed:
                return f"{quoted(self._computed[name].weight.name)} was computed from it"
            return "the model's weight of that name differs from the base"
        if name in self._arguments:
            return f"the export rearranged it for {self._arguments[name]}"
        # The legacy exporter's scopes leave out a module that is never called, as a ModuleDict.
        for use in self._guessed.get((tensor.shape, *name.split(".")[-2:]), ()):
            steps = iter(name.split("."))
            if all(step in steps for step in str(use.name).split(".")):
                return f"it may be {quoted(use.weight.name)}, whose full name is lost"
        # What is computed from a parameter is read in its module or, if no node is left of that
        # module, in the nearest one around it.
        nearest = next(path for path in reversed(["", *lineage(module)]) if path in self._modules)
        for use in self._unexplained.get(nearest, ()):
            stored = use.weight.tensor
            scalars = tensor.size == stored.size == 1 and nearest == module
            if scalars or ({*stored.shape} & {*tensor.shape}) - {1}:
                return f"{quoted(use.weight.name)} may have been computed from it"
        # A base would have found the key by its values, had only the name been different.
        for use in self._open.get(_extent(tensor.shape), ()):
            tie = self._matches.sources.get(use)
            possible = key not in self._matches.base or use.module == module
            if possible and not (tie and self._matches.same_new(tie.key, key)):
                return f"it may be {quoted(use.name or use.weight.name)}, which has its shape"
        return None


def _extent(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(dim for dim in shape if dim != 1))
