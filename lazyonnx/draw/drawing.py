"""`edit.draw`: chooses what to draw, and refuses a drawing too large to read."""

from __future__ import annotations

from itertools import islice
from typing import Literal

from ..errors import EditError
from ..ir.display.text import quoted
from ..ir.model import Model
from .diagram import Diagram, picture_of
from .picture import LANGUAGES, Picture, picture_text

MAX_NODES = 500
_ARROWS_PER_NODE = 8


def draw(
    model: Model,
    around: str | None = None,
    *,
    modules: bool = False,
    module: str | None = None,
    format: Literal["dot", "mermaid"] = "dot",
    depth: int | None = None,
    max_nodes: int = MAX_NODES,
) -> str:
    """The text of a drawing of the model's nodes, or with `modules` of its modules.

    `module` is a path or a glob, and draws only the inside of that module. `around` names a node or
    a value, in any subgraph or function, and draws only what lies within `depth` steps of it, by
    default 2. With `modules`, `depth` counts their levels, by default as many as fit a page.
    Weights and constants are listed in the nodes that read them. `format` is "dot" or "mermaid".
    Raises KeyError for an unknown name, and EditError for more than `max_nodes` boxes.

    >>> edit.draw(lx.open("model.onnx"), "relu", format="mermaid").split()[0]
    'flowchart'
    """
    if format not in LANGUAGES:
        raise ValueError(f'format is "dot" or "mermaid", not {format!r}')
    if (depth or 0) < 0 or max_nodes < 1:
        raise ValueError("depth= cannot be negative, and max_nodes= must be positive")
    if around is not None and (modules or module is not None):
        raise ValueError("around= cannot be combined with modules=True or module=")
    if around is not None:
        subject, remedy = f"what lies around {quoted(around)}", "lower depth="
        picture = _picture_around(model, around, 2 if depth is None else depth, max_nodes)
    elif modules:
        from .modules import picture_of_modules  # slow to import

        subject, remedy = "the tree of modules", "lower depth=, choose one with module="
        picture = picture_of_modules(model, module, depth)
    elif module is not None:
        from .modules import picture_of_nodes

        subject, remedy = f"module {quoted(module)}", "add modules=True, choose one inside it"
        picture = picture_of_nodes(model, module, max_nodes)
    else:
        subject, remedy = "the model", "pass modules=True, draw a part with module= or around="
        boxes = [*islice(Diagram(model).boxes(), max_nodes + 1)]
        picture = picture_of(boxes) if len(boxes) <= max_nodes else None
    if (
        picture is None
        or len(picture.cards) > max_nodes
        or len(picture.arrows) > _ARROWS_PER_NODE * max_nodes
    ):
        raise EditError(
            f"{subject} is too large to read as one drawing (over {max_nodes:,} nodes); "
            f"{remedy}, or raise max_nodes="
        )
    return picture_text(picture, format)


def _picture_around(model: Model, name: str, depth: int, most: int) -> Picture | None:
    """None if it would have more than `most` boxes."""
    boxes, centre, leading_on = Diagram(model).around(name, depth, most)
    if len(boxes) > most:
        return None
    picture = picture_of(boxes)
    for box in boxes:
        card = picture.cards[box]
        picture.cards[box] = card._replace(is_chosen=box in centre, is_dashed=box in leading_on)
    return picture
