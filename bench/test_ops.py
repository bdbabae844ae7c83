"""Validation and typed import."""

import pytest

import lazyonnx as lx

onnx = pytest.importorskip("onnx")


def validate(path):
    with lx.open(path) as model:
        return lx.validate(model)


def check(path):
    onnx.checker.check_model(path)
    return []


def test_validate_weights(race, resident, weights):
    work = "Validate WEIGHTS; onnx.checker"
    race(work, lambda: validate(weights), lambda: check(weights), faster=30)
    output = resident("`validate` WEIGHTS", ["-m", "lazyonnx", "validate", weights], 100)
    assert output.endswith(": valid\n")


def test_validate_nodes(race, nodes):
    race("Validate NODES; onnx.checker", lambda: validate(nodes), lambda: check(nodes), faster=1.5)


def test_import_forest(race, forest):
    def ours():
        with lx.open(forest) as model:
            imported = lx.import_model(model)
            (payload, *_), warnings = imported.payloads, imported.warnings
            assert not warnings
            return payload.op

    def peer():
        node = onnx.load(forest, load_external_data=False).graph.node[0]
        return {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}

    def same(op, attributes):
        attributes["nodes_modes"] = [mode.decode() for mode in attributes["nodes_modes"]]
        attributes["post_transform"] = attributes["post_transform"].decode()
        return all(getattr(op, name) == value for name, value in attributes.items())

    race("Import FOREST as a typed operator; onnx", ours, peer, at_most=2, same=same)
