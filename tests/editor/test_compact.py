import random

import numpy as np

import lazyonnx as lx
from lazyonnx.editor.compact import Positions
from lazyonnx.editor.editor import Editor
from tests.edit.models import model, reread


def test_positions_answer_as_a_dict_does():
    chance, positions, expected = random.Random(0), Positions(), {}
    forms = ["Mul_{}", "Mul_0{}", "Add_{}", "a.b_{}", "Mul_{}0000", "Mul_{}_", "{}", "Mul_²{}"]
    for count in range(1, 9000):
        name = chance.choice(forms).format(chance.randrange(count // 4 + 1))
        positions[name] = expected[name] = chance.randrange(-1, 5)
    names = [form.format(number) for form in forms for number in range(2500)]
    assert [*map(positions.get, names)] == [*map(expected.get, names)]
    assert positions.lacking(names) == {*names} - {*expected}


def test_many_new_weights_keep_their_order_values_and_notes():
    def weight(name, number):
        values = np.full(300 if number % 50 == 0 else 200, number, "f4")
        return lx.Tensor.from_array(values, f"{name}{number}").replace(doc_string=str(number))

    numbers = range(1800)  # more than one batch of records
    old = {f"old{n}": np.zeros_like(weight("old", n).numpy()) for n in numbers}
    editor = Editor(reread(model([lx.Node("Neg", ["x"], ["y"])], weights=old)))
    for each in reversed([*editor.weights()]):
        editor.replace_weight(each, weight("old", each.position))
    for number in numbers:
        editor.add_weight(editor.main, weight("new", number))
    expected = [weight(name, number) for name in ("old", "new") for number in numbers]
    assert [*reread(editor.finish()).tensors()] == expected
