"""ByT5 tokenizing: strings, batches, streams, and corpora of any size.

Each UTF-8 byte b is the id b + 3, and one EOS ends a text.
"""

from .batches import encode_batch, windows
from .corpus import CorpusSummary, tokenize_corpus, tokenize_texts
from .documents import Documents, open_tokens
from .sources import CorpusError
from .spans import corrupt_spans
from .table import (
    BYTE_OFFSET,
    EOS_ID,
    PAD_ID,
    UNK_ID,
    decode,
    decode_stream,
    encode,
    encode_stream,
)

__all__ = [
    "BYTE_OFFSET",
    "EOS_ID",
    "PAD_ID",
    "UNK_ID",
    "CorpusError",
    "CorpusSummary",
    "Documents",
    "corrupt_spans",
    "decode",
    "decode_stream",
    "encode",
    "encode_batch",
    "encode_stream",
    "open_tokens",
    "tokenize_corpus",
    "tokenize_texts",
    "windows",
]
