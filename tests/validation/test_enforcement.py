import pytest

import lazyonnx as lx
from lazyonnx.validation.enforcement import REFUSED, enforce

OLD, NEW = lx.Problem("cycle", "graph", "a to a"), lx.Problem("a-later-rule", "graph", "odd")


def test_a_code_of_the_first_release_raises_and_hides_later_ones():
    with pytest.raises(lx.ValidationError) as caught:
        enforce([NEW, OLD])
    assert caught.value.problems == [OLD]
    assert len(REFUSED) == 25


def test_any_later_code_gives_one_warning_at_the_callers_line():
    with pytest.warns(UserWarning, match=r"odd \[a-later-rule\]; and 2 more") as caught:
        enforce([NEW] * 12)
    assert [warning.filename for warning in caught] == [__file__]
