"""Operators with the least that their classes accept: each loads in onnxruntime, or is refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lazyonnx as lx
from lazyonnx import ops
from lazyonnx.ops import emitting
from lazyonnx.ops.catalog import BUILT_IN
from lazyonnx.ops.declaration import schema_of
from lazyonnx.schema import find_schema

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

Dtype = lx.DataType
X = np.float32([[1, 2, 3, 4]])
TWO, THREE = {"classlabels_ints": [0, 1]}, {"classlabels_ints": [0, 1, 2]}
VECTORS = {"coefficients": [1, -1], "support_vectors": [1, 0, 0, 0, 0, 0, 0, 1]}


@pytest.fixture
def run(run_model):
    def run(op, *values):
        inputs = {f"x{at}": value for at, value in enumerate(values)}
        types = {
            k: lx.TensorType(lx.Tensor.from_array(v).dtype, v.shape) for k, v in inputs.items()
        }
        return run_model(lx.encode_model(lx.export_model(op, inputs=types)), inputs)[-1]

    return run


@pytest.mark.parametrize(
    ("op", "inputs", "expected"),
    [
        (ops.Scaler(), [X], X),
        (ops.Scaler(offset=[1]), [X], X - 1),
        (ops.Scaler(scale=[2, 2, 2, 3]), [X], X * [2, 2, 2, 3]),
        (ops.FeatureVectorizer(), [X, X[:, :2]], [[1, 2, 3, 4, 1, 2]]),
        (ops.LinearClassifier(coefficients=np.eye(4)[:3].ravel(), **THREE), [X], [[1, 2, 3]]),
        (ops.LinearClassifier(coefficients=np.eye(4)[:2].ravel(), **TWO), [X], [[1, 2]]),
        (ops.LinearClassifier(coefficients=[0, 0, 1, 0], **TWO), [X], [[-2, 3]]),
        (
            ops.LinearClassifier(coefficients=np.eye(4)[:3].ravel(), intercepts=[1], **THREE),
            [X],
            [[2, 3, 4]],
        ),
        (ops.LinearRegressor(coefficients=[1] * 8, intercepts=[0], targets=2), [X], [[10, 10]]),
        (ops.SVMRegressor(coefficients=[1, 1, 1, 1]), [X], [[10]]),
        (ops.SVMRegressor(**VECTORS), [X], [[-3]]),
        (ops.SVMClassifier(coefficients=np.eye(4)[:3].ravel(), **THREE), [X], [[1, 2, 3]]),
        (ops.SVMClassifier(**VECTORS, vectors_per_class=[1, 1], **TWO), [X], [[3, -3]]),
        (ops.Cast(to=Dtype.INT64, saturate=0, round_mode="down"), [X], X),
        (
            ops.LabelEncoder(
                keys_tensor=np.int64([[1, 2]]),
                values_tensor=np.float64([[5], [6]]),
                default_tensor=np.float64(7),
            ),
            [np.int64([2, 3])],
            [6, 7],
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_is_implied_is_filled_in(run, op, inputs, expected):
    assert_allclose(run(op, *inputs), expected)


def test_tree_regressors_have_as_many_targets_as_their_votes_name(run, regressor, ensemble):
    older = ops.TreeEnsembleRegressor(**{**regressor, "n_targets": None, "target_ids": [0, 1]})
    assert run(older, X).tolist() == [[0, 20]]
    assert run(ops.TreeEnsemble(**{**ensemble, "n_targets": None}), X).tolist() == [[30]]


def test_a_class_that_redeclares_an_operator_is_completed_too(run):
    @ops.operator("Scaler", domain="ai.onnx.ml")
    class Doubling:
        factor: list[float] = ops.attr("scale", default=[2])

    assert_allclose(run(Doubling(), X), 2 * X)


@pytest.mark.parametrize(
    ("op", "words"),
    [
        (ops.FeatureVectorizer(), "inputdimensions"),
        (ops.LinearRegressor(), "coefficients"),
        (ops.SVMRegressor(**VECTORS, kernel_type="RBF"), "kernel_params"),
        (ops.SVMRegressor(coefficients=[1], n_supports=1), "support_vectors"),
        (ops.SVMClassifier(**VECTORS, **TWO), "vectors_per_class"),
        (ops.ZipMap(classlabels_int64s=[]), "classlabels_int64s or classlabels_strings"),
    ],
)
def test_what_nothing_implies_is_refused(op, words):
    with pytest.raises(ValueError, match=f"it needs .*{words}"):
        lx.GraphBuilder().emit(op, ["x"])


def test_saturate_stays_where_it_matters():
    model = lx.export_model(ops.Cast(to=Dtype.FLOAT8E5M2, saturate=0))
    assert model.graph.nodes[0].attributes["saturate"].value == 0


@pytest.mark.parametrize(
    ("dtype", "opset"), [(Dtype.INT4, 21), (Dtype.FLOAT8E8M0, 24), (Dtype.INT2, 25)]
)
def test_a_constant_gets_the_opset_of_its_element_type(onnx, dtype, opset):
    model = lx.export_model(ops.Constant(value=lx.Tensor.from_array(np.int8([1]), dtype=dtype)))
    assert model.opsets == {"": opset}
    onnx.checker.check_model(lx.encode_model(model), full_check=True)


def body(inputs, outputs):
    """A graph of scalars that passes its last inputs on, or gives a constant if it has none."""
    builder = lx.GraphBuilder().subgraph("body")
    names = [builder.input(f"in{at}", dtype, []) for at, dtype in enumerate(inputs)]
    names = names or builder.emit(ops.Constant(value_float=1))
    for name, dtype in zip(names[-len(outputs) :], outputs, strict=True):
        builder.output(*builder.emit(ops.Identity(), [name]), dtype, [])
    return builder.build()


FLOAT, BOOL = Dtype.FLOAT, Dtype.BOOL
SAMPLES = {"INT": 1, "FLOAT": 1.0, "STRING": "a", "INTS": [1, 1], "FLOATS": [1.0, 1.0]}
# What the constructors insist on, and values for required attributes where 1 will not do.
LEAST = {
    "BitCast": {"to": Dtype.INT32},
    "BitShift": {"direction": "LEFT"},
    "Constant": {"value_int": 1},
    "DictVectorizer": {"string_vocabulary": ["a"]},
    "Einsum": {"equation": "i"},
    "If": {"then_branch": body([], [FLOAT]), "else_branch": body([], [FLOAT])},
    "Imputer": {"imputed_value_floats": [1]},
    "LabelEncoder": {"keys_int64s": [1], "values_int64s": [1]},
    "LinearAttention": {"update_rule": "linear"},
    "LinearClassifier": TWO,
    "Loop": {"body": body([Dtype.INT64, BOOL, FLOAT], [BOOL, FLOAT])},
    "OneHotEncoder": {"cats_int64s": [1]},
    "Optional": {"type": lx.TensorType(FLOAT)},
    "SVMClassifier": TWO,
    "Scan": {"body": body([FLOAT], [FLOAT])},
    "SequenceMap": {"body": body([FLOAT], [FLOAT])},
    "TfIdfVectorizer": {"mode": "TF"},
    "TreeEnsembleClassifier": {"classlabels_int64s": [0, 1]},
    "ZipMap": {"classlabels_int64s": [0]},
}


def some_type(formal):
    for dtype in (FLOAT, Dtype.INT64, Dtype.UINT8, *sorted(formal.dtypes)):
        if dtype in formal.dtypes:
            return lx.TensorType(dtype)
    return lx.SequenceType(lx.TensorType(FLOAT))


@pytest.mark.parametrize(
    "kind", dict.fromkeys([*ops.STANDARD, *BUILT_IN.values()]), ids=lambda kind: kind.__name__
)
def test_every_class_with_the_least_that_it_accepts_loads_or_is_refused(
    kind, ensemble, monkeypatch
):
    onnxruntime = pytest.importorskip("onnxruntime")
    name, domain = kind.__name__, schema_of(kind).domain
    required = (field for field in schema_of(kind).attributes.values() if field.required)
    fields = {field.name: SAMPLES.get(field.type.name) for field in required}
    op = kind(**fields | LEAST.get(name, ensemble if name == "TreeEnsemble" else {}))
    schema = find_schema(domain, name, max(schema_of(kind).since, 21))
    types = [some_type(schema.input_at(at)) for at in range(schema.min_inputs)]
    if name == "Resize":
        types *= 3
    elif hasattr(op, "input_types"):
        types = list(op.input_types().values())

    outer = lx.GraphBuilder()
    builder = outer.subgraph("main")  # which asks for no ranks
    inputs, refused = [builder.input(f"x{at}", t) for at, t in enumerate(types)], False
    try:
        outputs = builder.emit(op, inputs)
    except ValueError:
        refused = True
        monkeypatch.setattr(emitting, "find_gaps", lambda *_: ())
        outputs = builder.emit(op, inputs)
    graph = builder.build().replace(outputs=map(lx.ValueInfo, outputs))
    model = lx.Model(graph, opsets=outer.build().opsets)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        onnxruntime.InferenceSession(lx.encode_model(model), options)
    except Exception as error:
        if "NOT_IMPLEMENTED" in str(error) or "official" in str(error):
            pytest.skip("onnxruntime lacks this operator or its opset")
        assert refused, error
    else:
        assert not refused
