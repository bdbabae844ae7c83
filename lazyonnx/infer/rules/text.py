"""Operators on strings."""

from __future__ import annotations

from ..call import Call, Outputs, rule


@rule("StringNormalizer")
def normalize(call: Call) -> Outputs:
    shape = call.shape(0)
    # Where no string is left, the result is one empty string.
    kept = not call.attribute("stopwords", None) and isinstance(shape[-1], int) and shape[-1] > 0
    return shape if kept else (*shape[:-1], None)


@rule("StringSplit")
def split(call: Call) -> Outputs:
    return [(*call.shape(0), None), call.shape(0)]


@rule("TfIdfVectorizer")
def count_ngrams(call: Call) -> Outputs:
    return (*call.shape(0)[:-1], max(call.attribute("ngram_indexes")) + 1)
