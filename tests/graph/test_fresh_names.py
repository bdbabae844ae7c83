"""Fresh names."""

from lazyonnx import Node
from lazyonnx.graph.fresh_names import FreshNames
from lazyonnx.graph.scopes import walk
from tests.edit.models import model


def test_many_numbered_names_stay_clear_of_a_large_graph():
    taken = [*(f"/layer/Mul_{n}" for n in range(5000)), "Add_300", "LongerThanAWord_299"]
    fresh = FreshNames(walk(model([Node("Neg", ["x"], [name]) for name in taken])))
    for stem, skipped in (("Mul", set()), ("Add", {300}), ("LongerThanAWord", {299})):
        numbers = [int(fresh.numbered(stem).rpartition("_")[2]) for _ in range(400)]
        assert set(range(400)) - set(numbers) == skipped and len(set(numbers)) == 400
