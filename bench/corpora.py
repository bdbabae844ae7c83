"""Seeded corpora of mixed-script text, in lines of about 100 bytes."""

import csv
import functools
import io
import json
import random

GB = 10**9
# The first code point and the number of letters: Latin, accented Latin, Cyrillic, Arabic,
# Devanagari, Khmer and Han.
SCRIPTS = [
    (0x61, 26),
    (0xE0, 23),
    (0x430, 32),
    (0x627, 20),
    (0x915, 36),
    (0x1780, 35),
    (0x4E00, 999),
]


@functools.cache
def lines():
    """About 4 MB of lines. Each is in one script, with some ASCII words and emoji among it."""
    pick = random.Random(5)
    vocabularies = [
        ["".join(chr(first + pick.randrange(size)) for _ in range(2 + n % 7)) for n in range(999)]
        for first, size in SCRIPTS
    ]
    made = []
    for _ in range(40_000):
        words, line = pick.choice(vocabularies), ""
        while len(line.encode()) < 93:
            line += pick.choice(words if pick.random() < 0.8 else vocabularies[0]) + " "
        made.append(line[:-1] + ("🙂" if pick.random() < 0.05 else "."))
    return made


def text_block(separator="\n"):
    return "".join(line + separator for line in lines()).encode()


def repeats():
    """How many blocks make 1 GB."""
    return round(GB / len(text_block()))


def write_text(path, times=None):
    block = text_block()
    with open(path, "wb") as file:
        for _ in range(times or repeats()):
            file.write(block)


def write_json_lines(path, times=25):
    records = (json.dumps({"text": line}, ensure_ascii=False) + "\n" for line in lines())
    path.write_bytes("".join(records).encode() * times)


@functools.cache
def paragraphs():
    """The same lines as texts of about 1 kB. A third have commas and quotes."""
    groups = (lines()[at : at + 10] for at in range(0, len(lines()), 10))
    return [(', "' if n % 3 == 0 else " ").join(group) for n, group in enumerate(groups)]


def write_paragraphs(path, times):
    path.write_bytes("".join(text + "\n" for text in paragraphs()).encode() * times)


@functools.cache
def articles():
    """Texts of 1 to 9 kB with line breaks and quotes. Half are English, with a few curly quotes."""
    pick = random.Random(6)
    english = [line for line in lines() if line.isascii()]
    made = []
    for number in range(2000):
        chosen = pick.sample(english if number % 2 else lines(), 10 + int(78 * pick.random() ** 3))
        ends = pick.choices([" ", "\n", "\n\n", ' "', "\u201d "], [12, 3, 2, 2, 1], k=len(chosen))
        made.append("".join(line + end for line, end in zip(chosen, ends, strict=True)))
    return made


def write_articles(path, *, escaped=False, times=20):
    """Records as a crawl has them. `escaped` writes all that is not ASCII as \\u escapes."""
    records = (
        {"id": n, "text": text, "meta": {"url": f"https://example.com/{n}", "score": n / 7}}
        for n, text in enumerate(articles())
    )
    block = "".join(json.dumps(record, ensure_ascii=escaped) + "\n" for record in records)
    path.write_bytes(block.encode() * times)


def csv_block():
    """Rows as a spreadsheet saves them, with commas, quotes or line breaks in some cells."""
    file = io.StringIO()
    marks = [" ", ", ", " ", ' "', " ", "\n", " "]
    rows = ((n, text.replace(" ", marks[n % 7], 1), n % 5) for n, text in enumerate(lines()))
    csv.writer(file).writerows(rows)
    return file.getvalue().encode()


def write_csv(path, times=25):
    path.write_bytes(b"id,text,label\r\n" + csv_block() * times)


class Repeated:
    """A binary stream of one block over and over, which takes no room on the disk."""

    def __init__(self, block, times):
        self.block, self.times = io.BytesIO(block), times

    def read(self, size):
        data = self.block.read(size)
        if not data and self.times > 1:
            self.times -= 1
            self.block.seek(0)
            return self.block.read(size)
        return data
