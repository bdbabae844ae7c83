"""What the rules need to know of the model or function that a message is in."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from ..ir.datatype import LAYOUTS, DataType
from ..ir.internals import needs_ir_version
from ..ir.model import Model
from .callees import Callees
from .problems import Code, Report

_ANY_VERSION = 1 << 62


class Context:
    """That of a function has the model's own as its `outer`."""

    def __init__(
        self,
        report: Report,
        model: Model,
        opsets: Mapping[str, int],
        outer: Context | None = None,
    ) -> None:
        self.report, self.model, self.opsets = report, model, opsets
        self.callees: Callees = outer.callees if outer else Callees(model)
        """The model's functions, which all its contexts share."""
        self.sound_nodes: set[Hashable] = outer.sound_nodes if outer else set()
        """The kinds of node that are known to have no problem: see `bodies._check_new_kinds`."""
        # A model without a version is given one that fits, or is reported once for that.
        self.ir_version = (not needs_ir_version(model) and model.ir_version) or _ANY_VERSION
        self.parameters: set[str] | None = None
        """In a function, the names of its attributes."""
        self.calls: set[tuple[str, str, str]] = set()
        """In a function, the domain, op_type and overload of each node."""
        self.unimported: set[str] = set()

    def check_dtype(self, dtype: DataType, place: str, subject: str) -> bool:
        """Whether an element type is a known one."""
        if dtype == DataType.UNDEFINED:
            self.report.add(Code.MISSING_TYPE, place, f"{subject} has no element type")
        elif dtype not in LAYOUTS and dtype != DataType.STRING:
            self.report.add(Code.UNKNOWN_TYPE, place, f"{subject} has element type {dtype:d}")
        else:
            if dtype in LAYOUTS and (need := LAYOUTS[dtype].ir_version) > max(self.ir_version, 3):
                reason = f"came with IR version {need}, but the model has {self.ir_version}"
                self.report.add(
                    Code.IR_VERSION, place, f"{subject} is {dtype.name}, which {reason}"
                )
            return True
        return False
