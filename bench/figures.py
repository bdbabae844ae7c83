"""The benchmark's figures as Markdown. `python -m bench.figures` puts them into the manual.

Each test replaces its own rows in build/figures.json as it ends, so a part can be run again.
"""

import contextlib
import json
import os
import platform
import re
import textwrap
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
RECORD, MARKDOWN = ROOT / "build" / "figures.json", ROOT / "build" / "figures.md"

SECTIONS = {
    "Whole jobs": ["jobs"],
    "Reading": ["read", "ops", "tensors"],
    "Writing and editing": ["write", "edit"],
    "Large graphs": ["graph", "surgery", "growth"],
    "Shapes, simplifying and opsets": ["infer", "fold", "simplify", "opset"],
    "Shrinking, checkpoints and running": ["shrink", "checkpoints", "diff_outputs"],
    "Models elsewhere": ["remote"],
    "ByT5": ["byt5", "byt5_training"],
}
"""The files `test_NAME.py` under each heading. Any other file gets a heading of its own."""

SHRUNK_MODELS = "test_(language_model|sentence_embeddings|true_float16|convolutions)"
"""The tests whose rows go to the page on shrinking."""

FAILED = "**failed**"
PACKAGES = "numpy onnx protobuf onnxruntime onnx-ir onnx-shape-inference onnxslim ztensor pyarrow"
PACKAGES += " transformers torch"


class Row(NamedTuple):
    work: str
    measured: str
    target: str = ""
    met: bool | None = None
    peer: str = ""
    ratio: str = ""
    mib: float | None = None
    """A peak of resident memory, in place of `measured`."""
    readme: bool = False


def load_rows():
    tests = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    return {test: [Row(*row) for row in rows] for test, rows in tests.items()}


def record(test, rows):
    tests = {**load_rows(), test: rows}
    RECORD.parent.mkdir(exist_ok=True)
    RECORD.write_text(json.dumps(tests))
    MARKDOWN.write_text(render_sections(tests), "utf-8")


def sort_into_sections(tests):
    sections = {heading: [] for heading in SECTIONS}
    places = {name: heading for heading, names in SECTIONS.items() for name in names}
    by_file = {name: [] for name in places}
    for test, rows in tests.items():
        by_file.setdefault(re.search(r"test_(\w+)\.py", test)[1], []).extend(rows)
    for name, rows in by_file.items():
        sections.setdefault(places.get(name, name.capitalize()), []).extend(rows)
    return {heading: rows for heading, rows in sections.items() if rows}


def join_peaks(rows):
    """The rows, with those of memory at the end, and one for each work."""
    peaks = {}
    for row in rows:
        if row.mib is None:
            yield row
        else:
            peaks.setdefault((row.work, row.target), []).append(row)
    for alike in peaks.values():
        low, high = (f"{end(row.mib for row in alike):,.0f}" for end in (min, max))
        measured = f"in {low} MiB" if low == high else f"in {low} to {high} MiB"
        yield alike[0]._replace(measured=measured, met=all(row.met for row in alike))


def render_table(header, rows):
    lines = ["| " + " | ".join(cells) + " |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:], ""])


def render_rows(rows):
    cells = []
    for row in join_peaks(rows):
        target = f"{row.target}, **missed**" if row.met is False else row.target
        cells.append((row.work, row.measured, row.peer, row.ratio, target))
    return render_table(("Work", "lazyonnx", "Peer", "Ratio", "Target"), cells)


def render_sections(tests):
    sections = sort_into_sections(tests).items()
    return "\n".join(f"### {heading}\n\n{render_rows(rows)}" for heading, rows in sections)


def render_headlines(tests):
    rows = [row for rows in sort_into_sections(tests).values() for row in rows if row.readme]
    cells = [(row.work, row.measured, row.peer) for row in join_peaks(rows)]
    return render_table(("Work", "lazyonnx", "Peer"), cells)


def describe_machine():
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    versions = [f"Python {platform.python_version()}"]
    for package in PACKAGES.split():
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    return textwrap.fill(
        f"Measured on {platform.system()}, with {os.cpu_count()} cores of "
        f"{named[1] if named else platform.machine()} and {memory:.0f} GiB: {', '.join(versions)}.",
        100,
        break_on_hyphens=False,
    )


def replace_figures(page, figures):
    start, end = "<!-- figures -->\n", "<!-- end of figures -->"
    text = page.read_text("utf-8")
    page.write_text(text[: text.index(start)] + start + figures + text[text.index(end) :], "utf-8")


def publish():
    tests = load_rows()
    if failed := [test for test, rows in tests.items() if rows and rows[0].measured == FAILED]:
        raise SystemExit(f"these failed, so run them again first: {' '.join(failed)}")
    if not any(row.readme for rows in tests.values() for row in rows):
        raise SystemExit("there are no figures yet: run `python -m pytest bench`")
    shrunk = [row for test in [*tests] if re.search(SHRUNK_MODELS, test) for row in tests.pop(test)]
    replace_figures(ROOT / "docs" / "shrinking.md", render_rows(shrunk))
    manual = f"{describe_machine()}\n\n{render_sections(tests)}"
    replace_figures(ROOT / "docs" / "benchmarks.md", manual)
    replace_figures(ROOT / "README.md", render_headlines(tests))
    print("\n".join(line for line in manual.splitlines() if "**missed**" in line))


if __name__ == "__main__":
    publish()
