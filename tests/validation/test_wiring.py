import numpy as np
import pytest

import lazyonnx as lx

ONE = np.ones(1, np.float32)


def step(inputs, outputs, **attributes):
    return lx.Node("Op", inputs.split(","), outputs.split(","), attributes=attributes)


def test_omitted_inputs_and_outputs_are_no_values(graph, places):
    assert places(graph(step("x,,", ",a,"), step("a,", "y,"))) == []


def test_every_problem_is_reported_with_its_place(graph, problems):
    nodes = [step("later", "a"), step("x", "later"), step("lator", "a"), step("a", "x")]
    found = problems(graph(*nodes, name=""))
    assert [(problem.code, problem.place) for problem in found] == [
        ("missing-name", "graph"),
        ("assigned-twice", "graph.node[2]"),
        ("assigned-twice", "graph.node[3]"),
        ("undefined-input", "graph.node[2]"),
        ("defined-later", "graph.node[0]"),
        ("undefined-output", "graph.output[0]"),
    ]
    assert "'lator', which is never defined; did you mean 'later'?" in found[3].message
    assert str(found[4]) == (
        "graph.node[0]: Op uses 'later', which is defined later, by graph.node[1]; "
        "sort the nodes [defined-later]"
    )


def test_a_cycle_is_spelled_out_once_and_told_from_a_wrong_order(graph, problems):
    nodes = [step("c", "y"), step("c", "a"), step("a", "b"), step("b,x", "c"), step("d", "d")]
    assert [(p.code, p.place, p.message.rpartition(": ")[2]) for p in problems(graph(*nodes))] == [
        ("cycle", "graph.node[1]", "'a' -> 'b' -> 'c' -> 'a'"),
        ("cycle", "graph.node[4]", "'d' -> 'd'"),
        (
            "defined-later",
            "graph.node[0]",
            "Op uses 'c', which is defined later, by graph.node[3]; sort the nodes",
        ),
    ]


def test_a_long_cycle_needs_no_recursion(graph):
    count = 20_000
    nodes = [step(f"v{at}", f"v{(at + 1) % count}").replace(op_type="Neg") for at in range(count)]
    (problem,) = lx.validate(lx.Model(graph(*nodes, outputs=["v0"]), opsets={"": 21}))
    assert "(19,977 more)" in problem.message


def test_a_subgraph_sees_what_comes_before_it_in_every_outer_graph(graph, places):
    inner = graph(step("x,a,m", "i"), inputs=(), outputs=["i"])
    middle = graph(step("a", "m"), step("", "n", g=inner), inputs=(), outputs=["n"])
    assert places(graph(step("x", "a"), step("", "y", one=middle, twins=[middle, middle]))) == []


def test_a_subgraphs_own_names_are_hidden_from_outside(graph, places):
    body = graph(step("x", "i"), inputs=(), outputs=["i"])
    assert places(graph(step("", "a", g=body), step("i", "y"))) == [
        ("undefined-input", "graph.node[1]")
    ]


@pytest.mark.parametrize(
    ("inputs", "output", "code", "place"),
    [
        ("never", "i", "undefined-input", "graph.node[0].attribute[0].g.node[0]"),
        ("free", "i", "defined-later", "graph.node[0].attribute[0].g.node[0]"),
        ("y", "i", "cycle", "graph.node[0]"),
        ("", "x", "assigned-twice", "graph.node[0].attribute[0].g.node[0]"),
    ],
)
def test_a_subgraph_is_wired_into_the_outer_order(graph, places, inputs, output, code, place):
    body = graph(step(inputs, output), inputs=(), outputs=[output])
    nodes = step("", "a", g=body), step("a", "y"), step("x", "free")
    assert places(graph(*nodes)) == [(code, place)]


def test_a_subgraph_may_shadow_with_an_input_but_not_return_an_outer_value(graph, problems):
    assert problems(graph(step("", "y", g=graph(outputs=["x"])))) == []
    (problem,) = problems(graph(step("", "y", g=graph(inputs=(), outputs=["x"]))))
    assert (problem.code, "Identity" in problem.message) == ("undefined-output", True)


def test_inputs_outputs_and_initializers_have_no_duplicates(graph, places):
    weight = lx.Tensor.from_array(ONE, "x")
    sparse = lx.SparseTensor(weight, lx.Tensor.from_array([0]), [2])
    assert places(graph(outputs="x", initializers=[weight])) == []
    twice = graph(
        inputs="xx", outputs="xx", initializers=[weight] * 2, sparse_initializers=[sparse]
    )
    assert places(twice) == [
        ("duplicate-input", "graph.input[1]"),
        ("duplicate-initializer", "graph.initializer[1]"),
        ("duplicate-initializer", "graph.sparse_initializer[0]"),
        ("duplicate-output", "graph.output[1]"),
    ]


def function(name, *nodes, **fields):
    fields = {"inputs": ["a"], "outputs": ["b"], "opsets": {"": 21, "f": 1}, **fields}
    return lx.Function(name, nodes, domain="f", **fields)


def call(name):
    return lx.Node(name, ["a"], ["b"], domain="f")


def test_a_function_has_its_own_names_opsets_and_attributes(graph, places):
    def alpha(target):
        return lx.Attribute("alpha", None, lx.AttributeType.FLOAT, ref_attr_name=target)

    good = function("good", step("a", "b", alpha=alpha("p")), attribute_names=["p"])
    bad = function("bad", step("x", "c", alpha=alpha("p")), opsets={}, inputs=["a", "a"])
    assert places(graph(outputs="x"), functions=[good, bad, good]) == [
        ("duplicate-input", "functions[1].input[1]"),
        ("attribute-reference", "functions[1].node[0].attribute[0]"),
        ("missing-opset", "functions[1].node[0]"),
        ("undefined-input", "functions[1].node[0]"),
        ("undefined-output", "functions[1].output[0]"),
        ("duplicate-function", "functions[2]"),
    ]


def test_functions_may_not_call_each_other_in_a_cycle(graph, problems):
    functions = [function("top", call("p")), function("p", call("q")), function("q", call("p"))]
    (problem,) = problems(graph(outputs="x"), functions=functions)
    assert problem[:2] == ("recursive-function", "functions[1]")
    assert problem.message.endswith("'p' -> 'q' -> 'p'")


def test_nodes_from_a_generator_can_still_be_saved_after_validation(graph):
    streamed = graph().replace(nodes=iter([lx.Node("Neg", ["x"], ["y"])]))
    model = lx.Model(streamed, opsets={"": 21}, ir_version=10)
    assert lx.validate(model) == []
    assert len(lx.decode_model(lx.encode_model(model)).graph.nodes) == 1


def test_two_nodes_of_one_graph_may_not_share_a_name(graph, places):
    inner = graph(step("x", "i").replace(name="n"), inputs=(), outputs=["i"])
    nodes = [step("x", "a", g=inner).replace(name="n"), step("a", "b"), step("b", "c")]
    assert places(graph(*nodes, step("c", "y"))) == []
    assert places(graph(*nodes, step("c", "y").replace(name="n"))) == [
        ("duplicate-node-name", "graph.node[3]")
    ]
