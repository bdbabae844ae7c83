import itertools
import random

import pytest

from lazyonnx.infer import parse_dim, substitute, symbol
from lazyonnx.infer.ordering import OPERATIONS, at_most, broadcast, equal

a, b = symbol("a"), symbol("b")


@pytest.mark.parametrize(
    ("written", "simplified"),
    [
        ("b + a - 0", "a + b"),
        ("(a + 1)*(a - 1) + 1", "a*a"),
        ("(a - 1)//2 + 1", "(a + 1)//2"),
        ("((a + 1)//2 + 1)//2", "(a + 3)//4"),
        ("(6*a*b + 3*b)//(3*b)", "2*a + 1"),
        ("(4*a + 3)//4", "a"),
        ("(6*a)//4", "(3*a)//2"),
        ("0 - a//2", "-(a//2)"),
        ("(8*a + 5)%4", "1"),
        ("a + (7 - a%7)%7", "7*((a + 6)//7)"),
        ("max(a, 0)", "a"),
        ("min(a + b, a)", "a"),
        ("min(a//2, a)", "a//2"),
        ("max(min(a, 512), a)", "a"),
        ("min(min(a, 5), 3)", "min(3, a)"),
    ],
)
def test_expressions_are_simplified(written, simplified):
    assert str(parse_dim(written)) == simplified


@pytest.mark.parametrize("text", ["batch size", "a.b", "a/2", "f(a)", "a**2", "1//0", "(" * 150])
def test_text_that_is_no_expression_is_one_symbol(text):
    assert parse_dim(text).name == text


def test_a_symbol_that_looks_like_an_expression_is_not_one():
    assert symbol("a + 1") != a + 1
    assert str(symbol("a + 1") * 2) == "2*(a + 1)"


def test_two_symbols_broadcast_to_neither_and_a_zero_wins_over_one():
    both = broadcast(a, b)
    cases = {(1, 5): 5, (5, 1): 5, (5, 5): 5, (0, 1): 0, (1, 0): 0, (1, 1): 1}
    assert {sizes: eval(str(both), dict(zip("ab", sizes, strict=True))) for sizes in cases} == cases
    assert broadcast(both, a) == both


def test_a_dim_that_cannot_be_the_one_decides_a_broadcast():
    assert broadcast(2 * a, b) == 2 * a
    assert broadcast(parse_dim("min(a, 512)"), a) == a


def random_text(rng, depth):
    if not depth or rng.random() < 0.15:
        return rng.choice(["a", "b", "a", "1", "2", "3", "(-2)", "7"])
    left, right = random_text(rng, depth - 1), random_text(rng, depth - 1)
    sign = rng.choice([sign for sign in OPERATIONS if sign != "broadcast"])
    return f"{sign}({left}, {right})" if sign.isalpha() else f"({left} {sign} {right})"


def test_spellings_substitutions_and_proofs_agree_with_python():
    rng = random.Random(0)
    for _ in range(600):
        texts = random_text(rng, 3), random_text(rng, 2)
        dims = [parse_dim(text) for text in texts]
        below, same = at_most(*dims), equal(*dims)
        for pair in itertools.product([0, 1, 2, 9], repeat=2):
            sizes = dict(zip("ab", pair, strict=True))
            try:
                x, y = (eval(text, {}, sizes) for text in texts)
            except ZeroDivisionError:
                continue
            assert eval(str(dims[0]), {}, sizes) == x == substitute(dims[0], sizes), texts
            assert (x <= y or not below) and same in (None, x == y), texts
