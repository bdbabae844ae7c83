"""Models that are large in one way each, and a job that goes through all of a model."""

import lazyonnx as lx
from lazyonnx import edit
from tests import samples
from tests.assemble import attribute, external, initializer, model, nested, node, number


def _relu(at):
    return node("Relu", nested(1, f"v{at}"), nested(2, f"v{at + 1}"))


def _data_files(count, folder):
    for at in range(count):
        (folder / f"{at}.bin").write_bytes(bytes(1024))
    places = (external(location=f"{at}.bin") for at in range(count))
    return model(*(initializer(f"w{at}", 2, [1024], place) for at, place in enumerate(places)))


def _each(make):
    return lambda count: b"".join(map(make, range(count)))


_attributes = _each(lambda at: attribute(f"a{at}", number(3, at), number(20, 2)))
_inputs = _each(lambda at: nested(1, f"v{at}"))
_weights = _each(lambda at: initializer(f"w{at}", 2, [1], nested(9, b"x")))
_graphs = _each(lambda at: nested(7, _relu(at)))
_functions = _each(lambda at: nested(25, nested(1, f"F{at}"), nested(7, nested(4, "Relu"))))

SHAPES = {
    "nodes": lambda count, _: model(_each(_relu)(count)),
    "initializers": lambda count, _: model(_weights(count)),
    "attributes on one node": lambda count, _: model(node("Op", _attributes(count))),
    "inputs on one node": lambda count, _: model(node("Op", _inputs(count))),
    "graph fields": lambda count, _: model() + _graphs(count),
    "data files": _data_files,
    "functions": lambda count, _: model() + _functions(count),
}


def write(shape, count, folder):
    folder.mkdir()
    (folder / "m.onnx").write_bytes(SHAPES[shape](count, folder))
    return folder / "m.onnx"


def go_through(path):
    """Read everything, index and look up in loops, validate, edit, repack and compare."""
    with lx.open(path) as opened:
        samples.contents(opened)
        for at in range(len(opened.graph.nodes)):
            for name in (each := opened.graph.nodes[at]).attributes:
                assert each.attributes[name].name == name
        for name in opened.graph.initializers:
            assert not opened.graph.initializers[name].numpy().flags.writeable
        for at in range(len(opened.functions)):
            assert opened.functions[at].name == f"F{at}"
        lx.validate(opened)
        lx.save(edit.sort(opened), path.with_name("out.onnx"), weights="external", align=True)
        return list(edit.diff(opened, lx.open(path.with_name("out.onnx"))))
