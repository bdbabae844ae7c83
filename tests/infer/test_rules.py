"""One node at a time: the types that are expected, and that onnxruntime has the same."""

import numpy as np
import pytest

from lazyonnx.infer import infer
from lazyonnx.infer.call import RULES
from lazyonnx.schema import ML, NEWEST, operator_names
from tests.infer.runtime import check, make_feeds
from tests.infer.sketch import END, MICROSOFT, single


def ones(*shape, dtype="f4"):
    return np.ones(shape, dtype)


def case(expected, op_type, *inputs, **attributes):
    outputs = expected.count(";") + 1
    return pytest.param(
        single(op_type, *inputs, outputs=outputs, **attributes), expected, id=op_type
    )


def fused(*arguments, **attributes):
    return case(*arguments, domain=MICROSOFT, **attributes)


def ml(*arguments, **attributes):
    return case(*arguments, domain=ML, **attributes)


SVM = {"kernel_params": [1.0, 0.0, 3.0], "support_vectors": [1.0] * 8, "rho": [0.0] * 6}
CASES = [
    case("FLOAT [a, 4, b]", "Add", "a,1,b", "4,1"),
    case("BOOL [3]", "Less", "b", "3"),
    case("FLOAT [a, min(5, b)]", "Slice", "a,b", [0], [5], [1]),
    case("FLOAT [a, max(0, b - 1)]", "Slice", "a,b", [1], [END], [1]),
    case("FLOAT [a, min(2, b)]", "Slice", "a,b", [-2], [END], [-1]),
    case("FLOAT [(a + 1)//2]", "Slice", "a", [0], [END], [0], [2]),
    case("FLOAT [a]", "Slice", "a", [-1], [-END], [0], [-1]),
    case("FLOAT [1]", "Slice", "4", [-9], [-END], [0], [-1]),
    case("FLOAT [2, b]", "Slice", "4,b", starts=[1], ends=[-1], opset=9),
    case("FLOAT [a*b, 6]", "Reshape", "a,b,6", [-1, 6]),
    case("FLOAT [a, 3*b, 2]", "Reshape", "a,b,6", [0, -1, 2]),
    case("FLOAT [a, 6*b]", "Flatten", "a,b,6"),
    case("FLOAT", "Squeeze", "a,1"),
    case("FLOAT [a]", "Squeeze", "a,1", [-1]),
    case("FLOAT [1, a, 1]", "Unsqueeze", "a", axes=[0, -1], opset=11),
    case("FLOAT [a + b + 2, 3]", "Concat", "a,3", "b,3", "2,3", axis=0),
    case("FLOAT [a + 3, b - 1]", "Pad", "a,b", [1, 0, 2, -1]),
    case("FLOAT [2*a, b]", "Tile", "a,b", [2, 1]),
    case("FLOAT [a, 2]; FLOAT [a, 3]", "Split", "a,5", [2, 3], axis=1),
    case("FLOAT [4, a, b]", "Gather", "4,9", "int64:a,b", axis=1),
    case("FLOAT [a, 5]", "GatherND", "3,4,5", "int64:a,2"),
    case("INT64 [2, n0]", "NonZero", "a,b"),
    case("FLOAT [n0]; INT64 [n0]; INT64 [a*b]; INT64 [n0]", "Unique", "a,b"),
    case("FLOAT [a, 2]; INT64 [a, 2]", "TopK", "a,b", [2]),
    case("FLOAT [a, 7]", "OneHot", "int64:a", np.int64(7), [0.0, 1.0]),
    case("FLOAT [a]", "ReduceSum", "a,b", [1], keepdims=0),
    case("FLOAT [n0, 1]", "ReduceSum", "a,1", "int64:1"),
    case("INT64 [1, b]", "ArgMax", "a,b"),
    case("FLOAT [b, a, 5]", "MatMul", "a,4", "b,4,5"),
    case("FLOAT [a]", "MatMul", "a,4", "4"),
    case("FLOAT [a, 5]", "Gemm", "4,a", "5,4", transA=1, transB=1),
    case("FLOAT [b, a, 5]", "Einsum", "b,a,4", "4,5", equation="...ij,jk"),
    case(
        "FLOAT [1, 4, (a + 1)//2, b]",
        *("Conv", "1,3,a,b", ones(4, 3, 3, 3)),
        pads=[1] * 4,
        strides=[2, 1],
    ),
    case("FLOAT [1, 4, 2*a]", "ConvTranspose", "1,3,a", ones(3, 4, 4), pads=[1, 1], strides=[2]),
    case("FLOAT [1, 1, 2*a, b//2]", "Resize", "1,1,a,b", None, [1.0, 1.0, 2.0, 0.5]),
    case("FLOAT [1, 1, 2*a, 2*b]", "Upsample", "1,1,a,b", [1.0, 1.0, 2.0, 2.0], opset=9),
    case("FLOAT [1, 2, 2*a, 2*b]", "DepthToSpace", "1,8,a,b", blocksize=2),
    case("FLOAT [a, 1, b, 2]; FLOAT [1, b, 2]", "GRU", "a,b,3", "1,6,3", "1,6,2", hidden_size=2),
    case("FLOAT [a]; BOOL [a]", "Dropout", "a"),
    case("FLOAT [a, 1, b, 2]", "ImageScaler", "a,1,b,2", bias=[0.0], scale=2.0, opset=8),
    case("UINT8 [a]; FLOAT []; UINT8 []", "DynamicQuantizeLinear", "a"),
    case("FLOAT16 [a, 4]; FLOAT [a, 1]", "LayerNormalization", "float16:a,4", "float16:4"),
    case("FLOAT [a, 4]", "SimplifiedLayerNormalization", "a,4", "4"),
    case("FLOAT [1, a//2 + 1, 2]", "DFT", "1,a,1", onesided=1),
    case("sequence of FLOAT [3]", "SplitToSequence", "a,3", keepdims=0),
    case("sequence of FLOAT [?, 3]", "SequenceConstruct", "a,3", "b,3"),
    case("optional FLOAT [a]", "Optional", "a"),
    case(
        "FLOAT [2, a, 8]; FLOAT [2, 2, a + b, 4]; FLOAT [2, 2, a + b, 4]",
        *("Attention", "2,a,8", "2,a,8", "2,a,8", None, "2,2,b,4", "2,2,b,4"),
        q_num_heads=2,
        kv_num_heads=2,
        opset=23,
    ),
    fused("FLOAT [a, 4]", "BiasGelu", "a,4", "4"),
    fused("FLOAT [a, 4]", "FastGelu", "a,4"),
    fused("FLOAT [a, 4]", "QuickGelu", "a,4"),
    fused("FLOAT [a, 4]", "Gelu", "a,4"),
    fused(
        "FLOAT [a, b, 8]",
        *("MatMulNBits", "a,b,32", ones(8, 1, 16, dtype="u1"), ones(8)),
        K=32,
        N=8,
        bits=4,
        block_size=32,
    ),
    fused(
        "FLOAT [a, b, 32]",
        *("GatherBlockQuantized", ones(5, 16, dtype="u1"), "int64:a,b", ones(5, 1)),
        block_size=32,
    ),
    fused(
        "FLOAT [a, b, 4]; FLOAT [a, b, 1]; FLOAT [a, b, 1]; FLOAT [a, b, 4]",
        *("SkipLayerNormalization", "a,b,4", "a,b,4", "4"),
    ),
    fused("FLOAT [a, b, 4]", "SkipSimplifiedLayerNormalization", "a,b,4", "a,b,4", "4"),
    fused(
        "FLOAT [a, b, 4]; INT32 [a]",
        *("EmbedLayerNormalization", "int32:a,b", None, "9,4", "9,4", None, "4", "4"),
    ),
    fused("FLOAT [a, 2, b, 8]", "RotaryEmbedding", "a,2,b,8", "int64:a,b", "9,4", "9,4"),
    fused("FLOAT [2, a, 6]", "MultiHeadAttention", "2,a,8", "2,b,8", "2,b,6", num_heads=2),
    fused("FLOAT [2, a, 8]", "MultiHeadAttention", "2,a,8", "2,2,b,4", "2,2,b,4", num_heads=2),
    fused(
        "FLOAT [2, a, 8]; FLOAT [2, 2, a + b, 4]; FLOAT [2, 2, a + b, 4]",
        *("MultiHeadAttention", "2,a,8", "2,a,8", "2,a,8", None, None, None, "2,2,b,4", "2,2,b,4"),
        num_heads=2,
    ),
    fused(
        "FLOAT [2, a, 8]; FLOAT [2, 2, 2, a + b, 4]",
        *("Attention", "2,a,8", "8,24", "24", None, "2,2,2,b,4"),
        num_heads=2,
    ),
    ml("FLOAT [a, 3]", "Scaler", "int64:a,3", scale=[2.0], offset=[0.0]),
    ml("FLOAT [a, 2]", "ArrayFeatureExtractor", "a,3", [0, 2]),
    ml("FLOAT [1, 2]", "ArrayFeatureExtractor", "3", [0, 2]),
    ml("FLOAT [a, 1, 2]", "OneHotEncoder", "int64:a,1", cats_int64s=[1, 2]),
    ml("STRING [a]", "LabelEncoder", "int64:a", keys_int64s=[1], values_strings=["x"]),
    ml("STRING [a]", "CategoryMapper", "int64:a", cats_int64s=[1], cats_strings=["x"]),
    ml("FLOAT [a, 5]", "FeatureVectorizer", "a,2", "a,3", inputdimensions=[2, 3]),
    ml("FLOAT [a, 2]", "LinearRegressor", "a,1", coefficients=[1.0, 2.0], targets=2),
    ml(
        "STRING [a]; FLOAT [a, 2]",
        *("LinearClassifier", "a,2"),
        coefficients=[1.0, 2.0],
        intercepts=[0.0],
        classlabels_strings=["x", "y"],
    ),
    ml(
        "INT64 [a]; FLOAT [a, 6]",
        *("SVMClassifier", "a,2"),
        **SVM | {"vectors_per_class": [1] * 4, "coefficients": [1.0] * 12},
        classlabels_ints=[0, 1, 2, 3],
    ),
    ml("sequence of map from INT64 to FLOAT", "ZipMap", "a,2", classlabels_int64s=[0, 1]),
]


@pytest.mark.parametrize(("model", "expected"), CASES)
def test_a_node_has_these_outputs(model, expected):
    found = infer(model)
    assert "; ".join(str(found.graph[each.name]) for each in model.graph.outputs) == expected


@pytest.mark.parametrize(("model", "expected"), CASES)
def test_onnxruntime_gives_the_same(model, expected, onnx):
    pytest.importorskip("onnxruntime")
    check(model, make_feeds(model, {"a": 4, "b": 3}), make_feeds(model, {"a": 7, "b": 3}))


@pytest.mark.parametrize("domain", NEWEST)
def test_every_standard_operator_has_a_rule(domain):
    assert [name for name in operator_names(domain) if (domain, name) not in RULES] == []


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (single("Add", "a,3", "4"), "cannot broadcast [a, 3] and [4]"),
        (single("Add", "3", "int64:3"), "needs one element type, not FLOAT [3] and INT64 [3]"),
        (single("MatMul", "a,3", "4,5"), "cannot multiply [a, 3] and [4, 5]"),
        (single("Concat", "a,3", "a,4", axis=0), "cannot join [a, 3] and [a, 4]"),
        (single("Reshape", "2,3", [4, -1]), "cannot reshape [2, 3] to [4, -1]"),
        (single("Reshape", "2,3", [7]), "cannot reshape [2, 3] to [7]"),
        (single("Squeeze", "2,3", [0]), "cannot squeeze axis 0 of [2, 3]"),
        (single("Conv", "1,3,a", "4,2,3"), "cannot convolve [1, 3, a] and [4, 2, 3]"),
        (single("Split", "5", [2, 2], outputs=2), "cannot split axis 0 of [5] into [2, 2]"),
        (single("Gather", "2,3", [0], axis=2), "has the axis 2, out of range for FLOAT [2, 3]"),
        (single("Pad", "2", [-3, 0]), "would give the impossible shape [-1]"),
    ],
)
def test_a_contradiction_names_the_node_and_both_shapes(model, message):
    node, found = model.graph.nodes[0], infer(model)
    (contradiction,) = found.contradictions
    assert contradiction.message == f"{node.op_type} node of {node.outputs[0]!r} {message}"
    assert found.graph[node.outputs[0]].shape is None
