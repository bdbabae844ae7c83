"""Writes a diagram in Graphviz's DOT or in Mermaid."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from typing import Literal

from ..errors import EditError
from ..ir.display.text import clipped, printable, quoted
from ..ir.model import Model
from .diagram import Box, Diagram, Group

Format = Literal["dot", "mermaid"]

MAX_NODES = 500
_ARROWS_PER_NODE = 8
_WIDTH = 80
# The defaults of Mermaid's `maxEdges` and `maxTextSize`, which a drawing itself cannot raise.
_MERMAID_EDGES, _MERMAID_TEXT = 500, 50_000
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
    in the nodes that read them. A drawing of more than `max_nodes` boxes is refused. `format` is
    "dot" or "mermaid". Raises KeyError for an unknown name, and EditError for too many boxes.

    >>> edit.draw(lx.open("model.onnx"), "relu", format="mermaid").split()[0]
    'flowchart'
    """
    if format not in _LANGUAGES:
        raise ValueError(f'format is "dot" or "mermaid", not {format!r}')
    if depth < 0 or max_nodes < 1:
        raise ValueError("depth= cannot be negative, and max_nodes= must be positive")
    if around is None:
        refusal = EditError(
            f"the model is too large to read as one drawing (over {max_nodes:,} nodes); "
            "draw a part with around=, or raise max_nodes="
        )
        boxes, centre, leading_on = (
            [*islice(Diagram(model).boxes(), max_nodes + 1)],
            set[Box](),
            set[Box](),
        )
    else:
        refusal = EditError(
            f"too much lies around {quoted(around)} to read as one drawing (over {max_nodes:,} "
            "nodes); lower depth=, or raise max_nodes="
        )
        boxes, centre, leading_on = Diagram(model).around(around, depth, max_nodes)
    if len(boxes) > max_nodes:
        raise refusal
    shown = {box: f"n{number}" for number, box in enumerate(boxes)}
    arrows = [(a, b, value) for b in boxes for a, value in b.sources() if a in shown]
    if len(arrows) > _ARROWS_PER_NODE * max_nodes:
        raise refusal

    language = _LANGUAGES[format]
    lines = [language.start]
    for depth, item in _nested(boxes):
        if isinstance(item, Box):
            line = language.box(shown[item], item, item in centre, item in leading_on)
        else:
            line = language.leave if item is None else language.enter(item)
        lines.append("  " * depth + line)
    for source, target, value in arrows:
        # The box of an input or an output already shows the type.
        between_nodes = value and source.kind == target.kind == "node"
        label = value.type_text() if value and between_nodes else ""
        lines.append("  " + language.arrow(shown[source], shown[target], label, value is None))
    text = "\n".join([*lines, language.end]) + "\n"
    # Mermaid counts text as JavaScript does, in UTF-16.
    if format == "mermaid" and (
        len(arrows) > _MERMAID_EDGES or len(text.encode("utf-16-le")) > 2 * _MERMAID_TEXT
    ):
        raise EditError(
            f"Mermaid refuses more than {_MERMAID_EDGES} edges or {_MERMAID_TEXT:,} characters, "
            f"and this drawing has {len(arrows):,} and {len(text):,}; draw less with around= and "
            'depth=, or use format="dot"'
        )
    return text


def _nested(boxes: list[Box]) -> Iterator[tuple[int, Box | Group | None]]:
    """Each box, each group as it opens and None as it closes, with how deep it is."""
    entered: list[Group] = []
    for box in (*sorted(boxes, key=lambda box: box.frame.groups), None):
        groups = box.frame.groups if box else ()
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

    def box(self, name: str, box: Box, central: bool, leading_on: bool) -> str:
        style = "filled" + ",rounded" * (box.kind != "node") + ",dashed" * leading_on
        label, fill = self.text(*box.lines()), _fill(box, central)
        return f'{name} [label={label}, style="{style}", fillcolor="{fill}"]'

    def arrow(self, source: str, target: str, label: str, dashed: bool) -> str:
        style = (
            " [style=dashed]" if dashed else f" [label={self.text(' ' + label)}]" if label else ""
        )
        return f"{source} -> {target}{style}"


class _Mermaid:
    start = "flowchart TD"
    leave = "end"
    end = "  classDef default color:#000,stroke:#555"

    def text(self, *lines: str) -> str:
        escaped = (re.sub(_MARKUP, lambda m: f"#{ord(m[0])};", _visible(line)) for line in lines)
        return '"' + ("<br/>".join(escaped) or " ") + '"'

    def enter(self, group: Group) -> str:
        return f"subgraph g{group.number} [{self.text(group.title)}]"

    def box(self, name: str, box: Box, central: bool, leading_on: bool) -> str:
        label = self.text(*box.lines())
        shape = f"[{label}]" if box.kind == "node" else f"([{label}])"
        style = f"fill:{_fill(box, central)}" + ",stroke-dasharray:4" * leading_on
        return f"{name}{shape}; style {name} {style}"

    def arrow(self, source: str, target: str, label: str, dashed: bool) -> str:
        arrow = "-.->" if dashed else f"-->|{self.text(label)}|" if label else "-->"
        return f"{source} {arrow} {target}"


_LANGUAGES: dict[str, _Dot | _Mermaid] = {"dot": _Dot(), "mermaid": _Mermaid()}
