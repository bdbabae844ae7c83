"""ByT5 tokenizing: strings, batches, streams, and corpora of any size.

Each UTF-8 byte b is the id b + 3, and one EOS ends a text.
"""

from .codec import BYTE_OFFSET, EOS_ID, PAD_ID, UNK_ID, decode, decode_stream, encode, encode_stream
from .corpus.sources import CorpusError
from .tokenfiles.documents import Documents, open_tokens
from .tokenize import CorpusSummary, tokenize_corpus, tokenize_texts
from .training import corrupt_spans, encode_batch, pad, windows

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
    "pad",
    "tokenize_corpus",
    "tokenize_texts",
    "windows",
]
