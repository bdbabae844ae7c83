"""Models that several test modules share."""

import numpy as np

import lazyonnx as lx
from lazyonnx.ir import devices
from lazyonnx.ir.proto.message import Holder
from lazyonnx.ir.proto.message_fields import Pairs
from lazyonnx.ir.tensor import Segment

FLOAT = lx.DataType.FLOAT
X = {"x": np.linspace(-1, 1, 32, dtype=np.float32).reshape(1, 32)}


def value(name, shape=("N", 32)):
    return lx.ValueInfo(name, lx.TensorType(FLOAT, shape))


def runnable(seed=0):
    """Weights as an initializer, in `float_data`, in a Constant, a subgraph and a function."""
    random = np.random.default_rng(seed)

    def matrix(name):
        return lx.Tensor.from_array(random.normal(0, 0.2, (32, 32)).astype(np.float32), name)

    def constant(name):
        return lx.Node("Constant", [], [name], attributes={"value": matrix("")})

    def branch(name):
        step = lx.Node("MatMul", ["c", name], [name + "_out"])
        return lx.Graph(name, [step], [], [value(name + "_out")], [matrix(name)])

    body = [constant("k"), lx.Node("MatMul", ["in", "k"], ["out"])]
    function = lx.Function("Layer", body, ["in"], ["out"], domain="local", opsets={"": 17})
    branches = {"then_branch": branch("yes"), "else_branch": branch("no")}
    nodes = [
        lx.Node("MatMul", ["x", "plain"], ["a"], name="first"),
        lx.Node("MatMul", ["a", "typed"], ["b"]),
        constant("fixed"),
        lx.Node("MatMul", ["b", "fixed"], ["c"]),
        lx.Node("If", ["flag"], ["d"], attributes=branches),
        lx.Node("Layer", ["d"], ["e"], domain="local"),
        lx.Node("Reshape", ["e", "shape"], ["y"]),
    ]
    initializers = {
        "plain": matrix("plain"),
        "typed": lx.Tensor("typed", FLOAT, [32, 32], float_data=matrix("").numpy().ravel()),
        "flag": np.array(True),
        "shape": np.array([-1, 32], np.int64),
    }
    graph = lx.Graph("g", nodes, [value("x")], [value("y")], initializers)
    return lx.Model(graph, opsets={"": 17, "local": 1}, functions=[function], ir_version=8)


def everything():
    """A small model, not a valid one, that sets every field of every message."""
    notes = {"doc_string": "doc", "metadata": {"k": "v"}}
    tensor = lx.Tensor.from_array(np.arange(6, dtype=np.float32).reshape(2, 3), "t").replace(
        **notes
    )
    sparse = lx.SparseTensor(
        lx.Tensor.from_array(np.float32([5, 7]), "sparse"), lx.Tensor.from_array([1, 4]), [2, 3]
    )
    dims = [2, "N", None, lx.Dimension(3, denotation="DATA_BATCH")]
    plain = lx.TensorType(FLOAT, dims, denotation="IMAGE")
    types = [
        plain,
        lx.TensorType(lx.DataType.INT64, []),
        lx.TensorType(lx.DataType.BOOL),
        lx.SparseTensorType(FLOAT, [4]),
        lx.SequenceType(lx.MapType(lx.DataType.STRING, plain)),
        lx.OptionalType(plain),
        lx.OpaqueType("example", "Handle"),
    ]
    inner = lx.Graph("inner", [lx.Node("Neg", ["x"], ["z"])], [], [value("z")])
    singles = {"f": 0.5, "i": -3, "s": "é\udcff", "t": tensor, "g": inner, "p": sparse, "y": plain}
    attributes = singles | {name + "s": [item, item] for name, item in singles.items()}
    attributes["ref"] = lx.Attribute("ref", None, lx.AttributeType.INT, ref_attr_name="a")
    attributes["noted"] = lx.Attribute("noted", 1, doc_string="doc")
    shards = [
        devices.SimpleShardedDim(num_shards=2, **d) for d in ({"dim_value": 4}, {"dim_param": "N"})
    ]
    spec = devices.ShardingSpec(
        tensor_name="x",
        device=[0, -1],
        index_to_device_group_map=[devices.IntIntListEntry(key=-1, value=[1, 2])],
        sharded_dim=[devices.ShardedDim(axis=1, simple_sharding=shards)],
    )
    placed = devices.NodeDeviceConfiguration(
        configuration_id="pair", sharding_spec=[spec], pipeline_stage=1
    )
    node = lx.Node("All", ["x", ""], ["y"], name="n", domain="d", attributes=attributes, **notes)
    typed = [
        lx.Tensor("f", FLOAT, [2], float_data=[1.5, -2]),
        lx.Tensor("h", lx.DataType.INT8, [2], int32_data=[-1, 100]),
        lx.Tensor("l", lx.DataType.INT64, [2], int64_data=[-(2**63), 300]),
        lx.Tensor("d", lx.DataType.DOUBLE, [1], double_data=[0.1]),
        lx.Tensor("u", lx.DataType.UINT64, [1], uint64_data=[2**64 - 1]),
        lx.Tensor("s", lx.DataType.STRING, [2], string_data=["a", ""]),
        lx.Tensor("part", FLOAT, [4], bytes(8), segment=Segment(begin=0, end=2)),
        lx.Tensor("far", FLOAT, [1], external_data={"location": "far.bin"}, data_location=1),
    ]
    graph = lx.Graph(
        "g",
        [node.replace(overload="o", device_configurations=[placed])],
        [lx.ValueInfo(f"x{at}", type, **notes) for at, type in enumerate(types)],
        [value("y")],
        [tensor, *typed],
        value_info=[lx.ValueInfo("untyped")],
        sparse_initializers=[sparse],
        quantization_annotation=[
            lx.TensorAnnotation(tensor_name="y", quant_parameter_tensor_names={"SCALE_TENSOR": "f"})
        ],
        **notes,
    )
    function = lx.Function(
        "F",
        inner.nodes,
        ["x"],
        ["z"],
        attribute_names=["a"],
        attribute_defaults={"b": 2.0},
        opsets={"": 21},
        domain="d",
        overload="o",
        value_info=[value("z")],
        **notes,
    )
    bindings = {"initialization_binding": {"t": "z"}, "update_binding": {"f": "z"}}
    return lx.Model(
        graph,
        opsets={"": 21, "d": 1},
        producer_name="p",
        producer_version="1",
        domain="example",
        model_version=7,
        functions=[function],
        training_info=[lx.TrainingInfo(initialization=inner, algorithm=inner, **bindings)],
        configuration=[devices.DeviceConfiguration(name="pair", num_devices=2, device=["a", "b"])],
        **notes,
    )


def contents(message):
    """Every field that a message has, at every depth, as plain values."""
    fields = message._field_map.values()
    if message._source and not message._given and not isinstance(message, lx.Node):
        fields = filter(None, map(message._by_key.get, message._fields_found()))
    found = {}
    for field in fields:
        if isinstance(field, Holder) and not isinstance(field, Pairs):
            value = [contents(child) for child in field.children(message)]
        elif value := getattr(message, field.name):
            value = repr(bytes(value) if isinstance(value, memoryview) else value)
        if value:
            found[field.name] = value
    return found


def weights_of(model):
    """The bytes of every tensor, whatever their storage."""
    return [(tensor.name, tensor.shape, bytes(tensor.raw())) for tensor in model.tensors()]
