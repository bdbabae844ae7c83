"""Seeded random models that are valid: nested control flow, reused names, functions, dead nodes.

Every value is FLOAT [N, 4], so any node can read any value. The inputs are those of `feed`.
"""

import random

import numpy as np

import lazyonnx as lx
from lazyonnx import Node
from tests.edit.models import call, constant, function, graph, matrix, reread, value

BOOL, INT64 = lx.DataType.BOOL, lx.DataType.INT64


def feed(condition, rows=2):
    return {"x": matrix(1, (rows, 4)), "z": matrix(2, (rows, 4)), "c": np.array(condition)}


class _Body:
    """Names come from a small pool, so a subgraph often has one that its outer graph makes later.

    onnxruntime sorts nodes its own way, so that later node must depend on the subgraph's node.
    """

    def __init__(self, chance, values, taken, functions, depth):
        self.chance, self.functions, self.depth = chance, functions, depth
        self.values, self.taken = list(values), {*taken, *values}
        self.nodes, self.weights, self.made = [], {}, []
        self.holders = {}  # for each inner name, the outputs of the nodes whose subgraphs have it
        self.ancestors = {}

    def name(self, ancestors=frozenset()):
        pool = (f"v{n}" for n in range(len(self.taken) + len(self.holders) + 4))
        free = [n for n in pool if n not in self.taken and self.holders.get(n, set()) <= ancestors]
        self.taken.add(name := self.chance.choice(free[:4]))
        return name

    def pick(self):
        return self.chance.choice(self.values[-4:] if self.chance.random() < 0.7 else self.values)

    def add(self, op_type, inputs, inner=(), **fields):
        ancestors = set(inputs).union(*(self.ancestors.get(name, ()) for name in inputs))
        self.nodes.append(Node(op_type, inputs, [output := self.name(ancestors)], **fields))
        self.ancestors[output] = ancestors
        for name in (name for body in inner for name in (*body.taken, *body.holders)):
            self.holders.setdefault(name, set()).add(output)
        self.values.append(output)
        self.made.append(output)

    def weight(self, array, as_node=False):
        if as_node or self.depth or self.chance.random() < 0.3:
            self.nodes.append(constant(name := self.name(), array))
        else:
            self.weights[name := f"w{len(self.weights)}"] = array
        return name

    def grow(self, count):
        steps = [self.unary, self.binary, self.binary, self.product, self.reshaped]
        steps += [self.branch, self.loop] * (self.depth < 2) + [self.called] * bool(self.functions)
        for _ in range(count):
            self.chance.choice(steps)()
        return self

    def unary(self):
        self.add(self.chance.choice(["Neg", "Tanh", "Relu", "Identity"]), [self.pick()])

    def binary(self):
        self.add(self.chance.choice(["Add", "Sub", "Max"]), [self.pick(), self.pick()])

    def product(self):
        self.add("MatMul", [self.pick(), self.weight(matrix(self.chance.randrange(4)) / 2)])

    def reshaped(self):
        self.nodes.append(Node("Shape", [self.pick()], [shape := self.name()]))
        self.add("Reshape", [self.pick(), shape])

    def called(self):
        given = {"slope": 0.25} if self.chance.random() < 0.5 else {}
        self.add(
            self.chance.choice(self.functions), [self.pick()], domain="local", attributes=given
        )

    def inner(self):
        return _Body(self.chance, self.values, self.taken, self.functions, self.depth + 1)

    def branch(self):
        sides = [self.inner().grow(self.chance.randint(1, 3)) for _ in range(2)]
        graphs = [graph(side.nodes, outputs=[self.chance.choice(side.made)]) for side in sides]
        self.add(
            "If", ["c"], sides, attributes={"then_branch": graphs[0], "else_branch": graphs[1]}
        )

    def loop(self):
        trips, start, body = self.weight(np.array(2)), self.pick(), self.inner()
        step, going, state, still = (body.name() for _ in range(4))
        body.values.append(state)
        body.grow(self.chance.randint(1, 3)).nodes.append(Node("Identity", [going], [still]))
        inputs = [value(step, (), INT64), value(going, (), BOOL), state]
        outputs = [value(still, (), BOOL), body.made[-1]]
        self.add(
            "Loop",
            [trips, "", start],
            [body],
            attributes={"body": graph(body.nodes, inputs, outputs)},
        )


def _functions(chance):
    slope = lx.Attribute("alpha", None, lx.AttributeType.FLOAT, ref_attr_name="slope")
    defaults = {"attribute_defaults": {"slope": 0.5}}
    leaf = _Body(chance, ["in"], ["out"], [], 2).grow(2)
    last = Node("LeakyRelu", leaf.made[-1:], ["out"], attributes=[slope])
    passed_on = call("Leaf", "in", "v0", attributes=[slope.replace(name="slope")])
    return [
        function("Leaf", [*leaf.nodes, last], **defaults),
        function("Outer", [passed_on, Node("Sub", ["v0", "in"], ["out"])], **defaults),
    ]


def random_model(seed, size=10):
    """The model, as a view. `value_info` declares each FLOAT [N, 4] value of its main graph."""
    chance = random.Random(seed)
    functions = _functions(chance)
    main = _Body(chance, ["x", "z"], ["c"], [each.name for each in functions], 0).grow(size)
    outputs = list(dict.fromkeys([main.made[-1], chance.choice(main.made)]))
    declared = [value(name) for name in main.made if name not in outputs]
    inputs = ["x", "z", value("c", (), BOOL)]
    body = graph(main.nodes, inputs, outputs, main.weights, value_info=declared)
    return reread(lx.Model(body, opsets={"": 21, "local": 1}, functions=functions, ir_version=10))
