"""What `diff_outputs` found, and how it is shown on one screen."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..ir.display.text import (
    bar_text,
    clipped,
    names_text,
    printable,
    quoted,
    shape_text,
    table_lines,
)

_NUMBER = re.compile(r"(?<![^./])\d+(?![^./])")
_MOST_OUTPUTS, _MOST_MODULES = 8, 6
_WIDEST_LABEL = 48


class ValueReport(NamedTuple):
    """One value in both runs. Each pair has A's figure and then B's, with None if one lacks it."""

    name: str
    node: str
    """The node that makes it, in words."""
    module: str
    shapes: tuple[tuple[int, ...] | None, tuple[int, ...] | None]
    nan: tuple[int | None, int | None]
    inf: tuple[int | None, int | None]
    relative: float | None = None
    """The norm of the difference, over that of A's value."""
    max_abs: float | None = None
    parts: bool = False
    """Whether it is out of tolerance."""
    own: float | None = None
    """Where B computed it from the values of A, the root mean square of its elements' relative
    errors. An element counts as no smaller than their median."""
    top: float | None = None
    """For an output that may be rows of scores, the share of rows with the same highest."""


class ModuleReport(NamedTuple):
    """A module, or like ones in repeated layers, with the error that it adds of its own."""

    pattern: str
    """What `shrink` takes as `exclude=`. Without a module, it names a node or a weight."""
    times: int
    error: float
    """The root of the sum of the squares of its values' `own`."""
    worst: ValueReport


class RunReport(NamedTuple):
    """How two models differ on one feed. `str()` gives it on one screen."""

    outputs: list[ValueReport]
    values: list[ValueReport]
    """Each value that both have, and each other that is not finite, in the order of B's run."""
    first_parted: ValueReport | None
    first_not_finite: ValueReport | None
    modules: list[ModuleReport]
    """Those that add error of their own, the most first."""
    exclude: list[str]
    """The patterns that would help most if B was shrunk from A."""
    notes: list[str]

    @property
    def agree(self) -> bool:
        """Whether B has each output of A, within the tolerance."""
        return not any(each.parts for each in self.outputs)

    def __str__(self) -> str:
        return report_text(self, f"exclude={self.exclude!r}")


def report_text(report: RunReport, exclude: str) -> str:
    """A report on one screen. `exclude` spells its patterns, as a keyword or as flags."""
    return "\n".join(map(printable, _lines(report, exclude)))


def fold_numbers(names: Iterable[str]) -> dict[str, list[str]]:
    """Names by their pattern: `h.0.fc` and `h.1.fc` are `h.*.fc`. A lone name is its own."""
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(_NUMBER.sub("*", name), []).append(name)
    return {pattern if group[1:] else group[0]: group for pattern, group in groups.items()}


def _lines(report: RunReport, exclude: str) -> Iterator[str]:
    yield from _output_lines(report.outputs)
    yield ""
    yield f"The outputs {'agree' if report.agree else 'differ'}."
    yield from report.notes
    if (value := report.first_parted) is not None:
        yield f"First value that parts: {_place(value)}, {_extent(value)}"
    if (value := report.first_not_finite) is not None:
        sides = [
            side for side, *counts in zip("AB", value.nan, value.inf, strict=True) if any(counts)
        ]
        yield f"First value that is not finite, in {' and '.join(sides)}: {_place(value)}"
    if report.modules and not report.agree:
        yield ""
        yield from _module_lines(report.modules)
    if report.exclude and not report.agree:
        yield ""
        yield "If B is A shrunk, it would help most to shrink with"
        yield exclude


def _output_lines(outputs: Sequence[ValueReport]) -> Iterator[str]:
    by_name = {each.name: each for each in outputs}
    groups = [(name, [by_name[n] for n in group]) for name, group in fold_numbers(by_name).items()]
    if len(groups) > _MOST_OUTPUTS:
        groups.sort(key=lambda group: max(map(_severity, group[1])), reverse=True)
    rows = [["output", "relative", "largest", "NaN A/B", "inf A/B", "same top", ""]]
    for name, group in groups[:_MOST_OUTPUTS]:
        tops = [each.top for each in group if each.top is not None]
        rows.append(
            [
                _label(name, len(group)),
                _figure(each.relative for each in group),
                _figure(each.max_abs for each in group),
                _counts([each.nan for each in group]),
                _counts([each.inf for each in group]),
                f"{min(tops):.1%}" if tops else "",
                _verdict(group),
            ]
        )
    yield from table_lines(rows, "<>>>>><")
    if rest := [name for name, _ in groups[_MOST_OUTPUTS:]]:
        yield f"and, with no larger errors, {names_text(rest)}"


def _severity(output: ValueReport) -> float:
    """An output that B lacks is as far off as one can be."""
    return math.inf if output.parts and None in output.shapes else output.relative or 0


def _module_lines(modules: Sequence[ModuleReport]) -> Iterator[str]:
    rows = [["module", "own error", "", "most at"]]
    longest = max((each.error for each in modules if each.error < math.inf), default=1)
    for each in modules[:_MOST_MODULES]:
        bar = bar_text(min(each.error, longest), longest)
        worst = clipped(each.worst.node, 70)
        rows.append([_label(each.pattern, each.times), _figure([each.error]), bar, worst])
    return table_lines(rows, "<><<")


def _label(name: str, times: int) -> str:
    return printable(clipped(name, _WIDEST_LABEL)) + (f" x{times}" if times > 1 else "")


def _figure(figures: Iterable[float | None]) -> str:
    known = [figure for figure in figures if figure is not None]
    return f"{max(known):.2g}" if known else ""


def _counts(pairs: Sequence[tuple[int | None, int | None]]) -> str:
    return "/".join(f"{sum(filter(None, side)):,}" for side in zip(*pairs, strict=True))


def _verdict(group: Sequence[ValueReport]) -> str:
    for each in group:
        if None in each.shapes:
            return f"only in {'AB'[each.shapes[0] is None]}"
        if each.shapes[0] != each.shapes[1]:
            return _extent(each)
    return "differs" if any(each.parts for each in group) else ""


def _place(value: ValueReport) -> str:
    module = f" in {value.module}" if value.module else ""
    return quoted(value.name) + (f", from {value.node}{module}" if value.node else "")


def _extent(value: ValueReport) -> str:
    if value.shapes[0] != value.shapes[1]:
        return " against ".join(shape_text(shape or ()) for shape in value.shapes)
    return f"by {value.relative:.2g}"
