"""A picture as cards, frames and arrows, and its text in Graphviz's DOT or in Mermaid."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

from ..errors import EditError
from ..ir.display.text import clipped, printable

_WIDTH = 80
_FILLS = {"node": "#ffffff", "module": "#d3e2f8", "value": "#e6f4e6", "chosen": "#ffe9a8"}
# The defaults of Mermaid's `maxEdges` and `maxTextSize`, which a drawing itself cannot raise.
_MERMAID_EDGES, _MERMAID_TEXT = 500, 50_000
# Mermaid reads HTML, Markdown, icons and maths in a label. This is all that could start one.
_MARKUP = r"[^\w ,./=?()\[\]:-]|(?<![^\W_])_|:(?! )"


class Group(NamedTuple):
    """A subgraph, a function or a module, drawn as a frame around its cards."""

    key: Hashable
    lines: tuple[str, ...]


class Card(NamedTuple):
    lines: list[str]
    kind: Literal["node", "module", "value"]
    groups: tuple[Group, ...] = ()
    """The frames around it, outermost first."""
    is_chosen: bool = False
    is_dashed: bool = False

    @property
    def fill(self) -> str:
        return _FILLS["chosen" if self.is_chosen else self.kind]


class Arrow(NamedTuple):
    source: Hashable
    target: Hashable
    lines: Sequence[str] = ()
    is_dashed: bool = False
    leads_back: bool = False
    """Whether the layout should ignore it, so that its target stays above its source."""


class Picture(NamedTuple):
    cards: dict[Hashable, Card]
    arrows: list[Arrow]


def picture_text(picture: Picture, format: str) -> str:
    language = LANGUAGES[format]
    names = {key: f"n{number}" for number, key in enumerate(picture.cards)}
    lines = [language.start]

    def add_frame(cards: dict[Hashable, Card], depth: int) -> None:
        indent, inner = "  " * (depth + 1), dict[Group, dict[Hashable, Card]]()
        for key, card in cards.items():
            if len(card.groups) == depth:
                lines.append(indent + language.card(names[key], card))
            else:
                inner.setdefault(card.groups[depth], {})[key] = card
        for group, held in inner.items():
            lines.append(indent + language.enter(len(lines), group))
            add_frame(held, depth + 1)
            lines.append(indent + language.leave)

    add_frame(picture.cards, 0)
    lines += ("  " + language.arrow(names[a.source], names[a.target], a) for a in picture.arrows)
    text, edges = "\n".join([*lines, language.end]) + "\n", len(picture.arrows)
    # Mermaid counts text as JavaScript does, in UTF-16.
    if format == "mermaid" and (
        edges > _MERMAID_EDGES or len(text.encode("utf-16-le")) > 2 * _MERMAID_TEXT
    ):
        raise EditError(
            f"Mermaid refuses more than {_MERMAID_EDGES} edges or {_MERMAID_TEXT:,} characters, "
            f"and this drawing has {edges:,} and {len(text):,}; draw less with module=, around= "
            'or depth=, or use format="dot"'
        )
    return text


def _visible(text: str) -> str:
    """Short text in which a line break or a control character is spelled as an escape."""
    return printable(clipped(text, _WIDTH))


class _Dot:
    start = (
        "digraph {\n"
        "  graph [fontname=Helvetica, fontsize=10, ranksep=0.3, newrank=true, labeljust=l]\n"
        '  graph [color=gray70, style="filled,rounded", fillcolor="#20408008"]\n'
        "  node [fontname=Helvetica, fontsize=10, shape=box]\n"
        "  edge [fontname=Helvetica, fontsize=9, fontcolor=gray30, color=gray40, arrowsize=0.7]"
    )
    leave = end = "}"

    def text(self, *lines: str, flush_left: bool = False) -> str:
        # Graphviz reads backslashes, and HTML entities too, in a quoted label.
        escaped = (re.sub(r'(["\\])', r"\\\1", _visible(line)) for line in lines)
        joined = "".join(line + "\\l" for line in escaped) if flush_left else "\\n".join(escaped)
        return '"' + joined.replace("&", "&amp;") + '"'

    def enter(self, number: int, group: Group) -> str:
        return f"subgraph cluster_{number} {{ label={self.text(*group.lines, flush_left=True)}"

    def card(self, name: str, card: Card) -> str:
        style = "filled,rounded" if card.kind == "value" else "filled"
        if card.is_dashed:
            style += ",dashed"
        return f'{name} [label={self.text(*card.lines)}, style="{style}", fillcolor="{card.fill}"]'

    def arrow(self, source: str, target: str, arrow: Arrow) -> str:
        settings = []
        if any(arrow.lines):
            settings.append("label=" + self.text(*(" " + line for line in arrow.lines)))
        if arrow.is_dashed:
            settings.append("style=dashed")
        if arrow.leads_back:
            settings.append("constraint=false")
        return f"{source} -> {target}" + (f" [{', '.join(settings)}]" if settings else "")


class _Mermaid:
    start = "flowchart TD"
    leave = "end"
    end = "  classDef default color:#000,stroke:#555"

    def text(self, *lines: str) -> str:
        escaped = (re.sub(_MARKUP, lambda m: f"#{ord(m[0])};", _visible(line)) for line in lines)
        return '"' + ("<br/>".join(escaped) or " ") + '"'

    def enter(self, number: int, group: Group) -> str:
        # Mermaid leaves room for only one line of title.
        return f"subgraph g{number} [{self.text(': '.join(group.lines))}]"

    def card(self, name: str, card: Card) -> str:
        label = self.text(*card.lines)
        shape = f"([{label}])" if card.kind == "value" else f"[{label}]"
        dashes = ",stroke-dasharray:4" if card.is_dashed else ""
        return f"{name}{shape}; style {name} fill:{card.fill}{dashes}"

    def arrow(self, source: str, target: str, arrow: Arrow) -> str:
        label = f"|{self.text(*arrow.lines)}|" if any(arrow.lines) else ""
        return f"{source} {'-.->' if arrow.is_dashed else '-->'}{label} {target}"


LANGUAGES: dict[str, _Dot | _Mermaid] = {"dot": _Dot(), "mermaid": _Mermaid()}
