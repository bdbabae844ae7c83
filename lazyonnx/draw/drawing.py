"""Writes a diagram in Graphviz's DOT or in Mermaid."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Literal

from ..errors import EditError
from ..ir.model import Model
from ..report.wording import clipped, printable, quoted
from .diagram import Box, Diagram, Group, is_folded

Format = Literal["dot", "mermaid"]

MAX_NODES = 500
_ARROWS_PER_NODE = 8
_WIDTH = 80
# Mermaid reads HTML, Markdown, icons and maths in a label. This is all that could start one.
_MARKUP = r"[^\w ,./=?()\[\]:-]|(?<![^\W_])_|:(?! )"


def draw(
    model: Model,
    around: str | None = None,
    *,
    format: Format = "dot",
    depth: int = 2,
    max_nodes: int = MAX_NODES,
) -> str:
    """The text of a drawing of the model, or of what lies within `depth` steps of `around`.

    `around` names a node or a value, in any subgraph or function. Weights and constants are listed
    in the nodes that read them. A drawing of more than `max_nodes` boxes is refused.
    """
    if format not in _LANGUAGES:
        raise ValueError(f'format is "dot" or "mermaid", not {format!r}')
    if depth < 0 or max_nodes < 1:
        raise ValueError("the depth cannot be negative, and max_nodes must be positive")
    if around is None:
        refusal = EditError(
            f"the model is too large to read as one drawing (over {max_nodes:,} nodes); "
            "draw a part with --around NAME, or raise --max-nodes"
        )
        nodes = chain(model.graph.walk(), *(function.walk() for function in model.functions))
        if next(islice((n for n in nodes if not is_folded(n)), max_nodes, None), None):
            raise refusal
        boxes, centre, leading_on = Diagram(model).boxes, set[Box](), set[Box]()
    else:
        refusal = EditError(
            f"too much lies around {quoted(around)} to read as one drawing (over {max_nodes:,} "
            "nodes); lower --depth, or raise --max-nodes"
        )
        boxes, centre, leading_on = Diagram(model).around(around, depth)
    shown = set(boxes)
    arrows = [(a, b, value) for b in boxes for a, value in b.sources() if a in shown]
    if len(boxes) > max_nodes or len(arrows) > _ARROWS_PER_NODE * max_nodes:
        raise refusal

    language = _LANGUAGES[format]
    lines = [language.start]
    for depth, item in _nested(boxes):
        if isinstance(item, Box):
            line = language.box(item, item in centre, item in leading_on)
        else:
            line = language.leave if item is None else language.enter(item)
        lines.append("  " * depth + line)
    for source, target, value in arrows:
        # The box of an input or an output already shows the type.
        between_nodes = value and source.kind == target.kind == "node"
        label = value.type_text() if value and between_nodes else ""
        lines.append("  " + language.arrow(source, target, label, value is None))
    return "\n".join([*lines, language.end]) + "\n"


def _nested(boxes: list[Box]) -> Iterator[tuple[int, Box | Group | None]]:
    """Each box, each group as it opens and None as it closes, with how deep it is."""
    entered: list[Group] = []
    for box in (*sorted(boxes, key=lambda box: box.groups), None):
        groups = box.groups if box else ()
        while tuple(entered) != groups[: len(entered)]:
            yield len(entered), None
            entered.pop()
        for group in groups[len(entered) :]:
            entered.append(group)
            yield len(entered), group
        if box:
            yield len(entered) + 1, box


def _visible(text: str) -> str:
    """Short text in which a line break or a control character is spelled as an escape."""
    return printable(clipped(text, _WIDTH))


def _fill(box: Box, central: bool) -> str:
    return "#ffe9a8" if central else "#eef3fb" if box.kind == "node" else "#e6f4e6"


class _Dot:
    start = (
        "digraph {\n"
        "  graph [fontname=Helvetica, fontsize=11, color=gray60]\n"
        "  node [fontname=Helvetica, fontsize=10, shape=box]\n"
        "  edge [fontname=Helvetica, fontsize=9, fontcolor=gray30]"
    )
    leave = end = "}"

    def text(self, *lines: str) -> str:
        # Graphviz reads backslashes, and HTML entities too, in a quoted label.
        escaped = (re.sub(r'(["\\])', r"\\\1", _visible(line)) for line in lines)
        return '"' + "\\n".join(escaped).replace("&", "&amp;") + '"'

    def enter(self, group: Group) -> str:
        return f"subgraph cluster_{group.number} {{ label={self.text(group.title)}"

    def box(self, box: Box, central: bool, leading_on: bool) -> str:
        style = "filled" + ",rounded" * (box.kind != "node") + ",dashed" * leading_on
        label, fill = self.text(*box.lines()), _fill(box, central)
        return f'n{box.number} [label={label}, style="{style}", fillcolor="{fill}"]'

    def arrow(self, source: Box, target: Box, label: str, dashed: bool) -> str:
        style = (
            " [style=dashed]" if dashed else f" [label={self.text(' ' + label)}]" if label else ""
        )
        return f"n{source.number} -> n{target.number}{style}"


class _Mermaid:
    start = "flowchart TD"
    leave = "end"
    end = "  classDef default color:#000,stroke:#555"

    def text(self, *lines: str) -> str:
        escaped = (re.sub(_MARKUP, lambda m: f"#{ord(m[0])};", _visible(line)) for line in lines)
        return '"' + ("<br/>".join(escaped) or " ") + '"'

    def enter(self, group: Group) -> str:
        return f"subgraph g{group.number} [{self.text(group.title)}]"

    def box(self, box: Box, central: bool, leading_on: bool) -> str:
        label = self.text(*box.lines())
        shape = f"[{label}]" if box.kind == "node" else f"([{label}])"
        style = f"fill:{_fill(box, central)}" + ",stroke-dasharray:4" * leading_on
        return f"n{box.number}{shape}; style n{box.number} {style}"

    def arrow(self, source: Box, target: Box, label: str, dashed: bool) -> str:
        arrow = "-.->" if dashed else f"-->|{self.text(label)}|" if label else "-->"
        return f"n{source.number} {arrow} n{target.number}"


_LANGUAGES: dict[str, _Dot | _Mermaid] = {"dot": _Dot(), "mermaid": _Mermaid()}
