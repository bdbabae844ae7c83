"""`lazyonnx detokenize`: print the documents of a token file."""

from __future__ import annotations

import argparse
import re
import sys

from ..byt5.tokenfiles.documents import open_tokens, utf8_text

# All that can drive a terminal. `printable` would also escape the joiners and spaces that many
# scripts are written with.
_CONTROLS = {code: f"\\u{code:04x}" for code in [*range(9), *range(11, 32), *range(127, 160)]}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "tokens",
        nargs="+",
        metavar="TOKENS",
        help="a .npy or .bin file beside its index, or shards, or the name that they share",
    )
    parser.add_argument(
        "--range",
        type=_selection,
        default=slice(None),
        metavar="N|START:STOP",
        help="one document, or those from START to before STOP, counted from 0 (default: all)",
    )
    parser.add_argument("--json", action="store_true", help='print JSON Lines: {"text": ...}')


def run(arguments: argparse.Namespace) -> int:
    documents = open_tokens(arguments.tokens)
    chosen = arguments.range
    if isinstance(chosen, int):
        if not -len(documents) <= chosen < len(documents):
            name = arguments.tokens[0] if len(arguments.tokens) == 1 else "the corpus"
            raise ValueError(f"no document {chosen}: {name} has {len(documents)}")
        chosen = slice(chosen, chosen + 1 or None)
    on_terminal = sys.stdout.isatty()
    for text in utf8_text(documents[chosen], "jsonl" if arguments.json else "text"):
        if on_terminal:
            sys.stdout.write(text.decode().translate(_CONTROLS))
        else:
            # As bytes, so that neither the locale nor the system's line ending changes the text.
            sys.stdout.buffer.write(text)
    return 0


def _selection(text: str) -> int | slice:
    if re.fullmatch(r"-?\d+", text):
        return int(text)
    if ends := re.fullmatch(r"(-?\d+)?:(-?\d+)?", text):
        return slice(*(None if end is None else int(end) for end in ends.groups()))
    raise argparse.ArgumentTypeError(f"expected N or START:STOP, not {text!r}")
