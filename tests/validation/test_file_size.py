import pytest

import lazyonnx as lx
from lazyonnx.storage.tempfiles import extend_sparsely
from tests.assemble import nested, number, varint


@pytest.mark.parametrize(("total", "codes"), [(2**31 - 1, []), (2**31, ["file-size"])])
def test_a_single_file_past_2_gib_is_reported(tmp_path, total, codes):
    def head(size):
        tensor = (
            b"\x08" + varint(size, 5) + number(2, 2) + nested(8, "w") + b"\x4a" + varint(size, 5)
        )
        graph = nested(2, "g") + b"\x2a" + varint(len(tensor) + size, 5) + tensor
        opening = number(1, 8) + nested(8, number(2, 17))
        return opening + b"\x3a" + varint(len(graph) + size, 5) + graph

    with open(tmp_path / "m.onnx", "wb") as file:
        file.write(head(total - len(head(0))))
        extend_sparsely(file, total)
    model = lx.open(tmp_path / "m.onnx")
    assert [problem.code for problem in lx.validate(model)] == codes
    builder = lx.GraphBuilder(opsets={"": 17})
    builder.initializer("w", model.graph.initializers["w"])
    assert lx.validate(builder.build()) == []
