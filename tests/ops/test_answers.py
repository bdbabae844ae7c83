"""Each operator, exported bare and run in onnxruntime, against numpy or scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lazyonnx as lx
from lazyonnx import ops
from lazyonnx.infer import infer

FLOAT, INT64, BOOL = lx.DataType.FLOAT, lx.DataType.INT64, lx.DataType.BOOL
X = np.float32([[0, 1, -2], [3, 3, 0.25], [1, 2, 4]])
WORDS = np.array([["a", "c", "b"]], object)
INTS = np.int64([[5, -1, 6]])
W = np.float32([[1, 0, 2], [-1, 3, 0.5]])


@pytest.fixture
def run(onnx, run_model):
    def run(op, *values):
        model = lx.export_model(op, "g")
        data = lx.encode_model(model)
        # The full check also holds the declared output types against those that it infers.
        onnx.checker.check_model(data, full_check=True)
        assert infer(model).contradictions == []
        assert lx.import_model(lx.decode_model(data)).payloads[0].op == op
        names = (value.name for value in model.graph.inputs)
        return run_model(data, dict(zip(names, values, strict=True)))

    return run


@pytest.fixture
def iris():
    x, y = pytest.importorskip("sklearn.datasets").load_iris(return_X_y=True)
    return x.astype(np.float32), y


CASES = [
    (ops.Scaler(offset=X.mean(0), scale=1 / X.std(0)), [X], (X - X.mean(0)) / X.std(0)),
    (ops.Imputer(imputed_value_floats=[9]), [X], np.where(X == 0, 9, X)),
    (
        ops.Imputer(imputed_value_floats=[7, 8, 9], replaced_value_float=np.nan),
        [np.where(X == 3, np.nan, X)],
        np.where(X == 3, np.float32([7, 8, 9]), X),
    ),
    (ops.Imputer(imputed_value_int64s=[0], replaced_value_int64=-1), [INTS], INTS.clip(0)),
    (ops.Normalizer(), [X], X / X.max(1, keepdims=True)),
    (ops.Normalizer(norm="L1"), [X], X / abs(X).sum(1, keepdims=True)),
    (ops.Normalizer(norm="L2"), [X], X / np.linalg.norm(X, axis=1, keepdims=True)),
    (ops.Binarizer(threshold=1), [X], np.float32(X > 1)),
    (ops.FeatureVectorizer(inputdimensions=[3, 3]), [X, -X], np.hstack([X, -X])),
    (ops.ArrayFeatureExtractor(), [X, np.int64([2, 0])], X[:, [2, 0]]),
    (ops.LabelEncoder(keys_strings=["a", "b"], values_int64s=[5, 6]), [WORDS], INTS),
    (
        ops.LabelEncoder(keys_int64s=[5, 6], values_strings=["a", "b"], default_string="c"),
        [INTS],
        WORDS,
    ),
    (
        ops.LabelEncoder(
            keys_tensor=np.int64([5]),
            values_tensor=np.float64([0.1]),
            default_tensor=np.float64([2]),
        ),
        [INTS],
        np.float64([[0.1, 2, 2]]),
    ),
    (ops.LabelEncoder(classes_strings=["a", "b"]), [WORDS], np.int64([[0, -1, 1]])),
    (ops.CategoryMapper(cats_strings=["a", "b"], cats_int64s=[5, 6]), [WORDS], INTS),
    (
        ops.CategoryMapper(cats_strings=["a", "b"], cats_int64s=[5, 6], default_string="c"),
        [INTS],
        WORDS,
    ),
    (ops.OneHotEncoder(cats_strings=["a", "b"]), [WORDS], np.float32([[[1, 0], [0, 0], [0, 1]]])),
    (ops.OneHotEncoder(cats_int64s=[1, 3]), [X], np.float32(X[..., None] == [1, 3])),
    (ops.CastMap(), [{3: 1.5, 1: 2.5}], np.float32([[2.5, 1.5]])),
    (
        ops.CastMap(cast_to="TO_INT64", map_form="SPARSE", max_map=3),
        [{2: 7.0}],
        np.int64([[0, 0, 7]]),
    ),
    (ops.DictVectorizer(string_vocabulary=["a", "b"]), [{"b": 4.0}], np.float32([[0, 4]])),
    (ops.DictVectorizer(int64_vocabulary=[9, 2]), [{9: 4.0}], np.float32([[4, 0]])),
    (
        ops.LinearRegressor(coefficients=W.ravel(), intercepts=[1, 2], targets=2),
        [X],
        X @ W.T + np.float32([1, 2]),
    ),
    (ops.Cast(to=INT64), [X], X.astype(np.int64)),
    (ops.Reshape(), [X, np.int64([1, -1])], X.reshape(1, -1)),
    (ops.Concat(axis=-1), [X], X),
    (ops.Gather(axis=1), [X, np.int64([2, 2])], X[:, [2, 2]]),
    (ops.Identity(), [X], X),
    (ops.Constant(value=X), [], X),
    (ops.Constant(value_float=0.5), [], np.float32(0.5)),
    (ops.Constant(value_ints=[1, 2]), [], np.int64([1, 2])),
    (ops.Constant(value_strings=["a"]), [], np.array(["a"], object)),
]


@pytest.mark.parametrize(
    ("op", "inputs", "expected"), CASES, ids=[type(c[0]).__name__ for c in CASES]
)
def test_an_operator_gives_what_numpy_does(run, op, inputs, expected):
    (result,) = run(op, *inputs)
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        assert_allclose(result, expected, rtol=1e-5, atol=1e-6)
    else:
        assert_array_equal(result, expected)


def test_zipmap_gives_a_sequence_of_maps(run):
    (result,) = run(ops.ZipMap(classlabels_strings=["a", "b", "c"]), X)
    assert result == [dict(zip("abc", row, strict=True)) for row in X.tolist()]


def test_a_linear_classifier_agrees_with_scikit_learn(run, iris):
    from sklearn.linear_model import LogisticRegression

    x, y = iris
    fitted = LogisticRegression(max_iter=500).fit(x, np.array(["a", "b", "c"])[y])
    op = ops.LinearClassifier(
        coefficients=fitted.coef_.ravel(),
        intercepts=fitted.intercept_,
        classlabels_strings=fitted.classes_,
        post_transform="SOFTMAX",
    )
    labels, scores = run(op, x)
    assert_array_equal(labels, fitted.predict(x))
    assert_allclose(scores, fitted.predict_proba(x), atol=1e-5)


def test_support_vector_machines_agree_with_scikit_learn(run, iris):
    from sklearn.svm import SVC, SVR

    def shared(fitted):
        return {
            "coefficients": fitted.dual_coef_.ravel(),
            "support_vectors": fitted.support_vectors_.ravel(),
            "rho": fitted.intercept_,
            "kernel_type": "RBF",
            "kernel_params": [0.5, 0, 3],
        }

    x, y = iris
    svc, svr = SVC(gamma=0.5).fit(x, y), SVR(gamma=0.5).fit(x, y)
    op = ops.SVMClassifier(
        **shared(svc), vectors_per_class=svc.n_support_, classlabels_ints=svc.classes_
    )
    assert_array_equal(run(op, x)[0], svc.predict(x))
    (result,) = run(ops.SVMRegressor(**shared(svr), n_supports=len(svr.support_)), x)
    assert_allclose(result[:, 0], svr.predict(x), atol=1e-4)


def test_a_tree_classifier_agrees_with_scikit_learn(run, iris):
    from sklearn.tree import DecisionTreeClassifier

    x, y = iris
    fitted = DecisionTreeClassifier(max_depth=3, random_state=0).fit(x, y)
    tree = fitted.tree_
    leaves = np.flatnonzero(tree.children_left < 0)
    op = ops.TreeEnsembleClassifier(
        nodes_treeids=[0] * tree.node_count,
        nodes_nodeids=range(tree.node_count),
        nodes_featureids=tree.feature.clip(0),
        nodes_modes=np.where(tree.children_left < 0, "LEAF", "BRANCH_LEQ"),
        nodes_values=tree.threshold,
        nodes_truenodeids=tree.children_left.clip(0),
        nodes_falsenodeids=tree.children_right.clip(0),
        class_treeids=[0] * (3 * len(leaves)),
        class_nodeids=leaves.repeat(3),
        class_ids=[0, 1, 2] * len(leaves),
        class_weights=tree.value[leaves].ravel(),
        classlabels_int64s=fitted.classes_,
    )
    labels, scores = run(op, x)
    assert_array_equal(labels, fitted.predict(x))
    assert_allclose(scores, fitted.predict_proba(x), atol=1e-6)


def test_tree_regressors_follow_their_branches(run, regressor, ensemble):
    assert run(ops.TreeEnsembleRegressor(**regressor), X)[0].tolist() == [[10], [20], [20]]
    assert run(ops.TreeEnsemble(**ensemble), X)[0].tolist() == [[10], [20], [30]]


def test_if_takes_the_branch_that_its_condition_says(run):
    outer, branches = lx.GraphBuilder(), {}
    for name, values in (("then_branch", [1, 2]), ("else_branch", [3])):
        branch = outer.subgraph(name)
        branch.output(*branch.emit(ops.Constant(value_ints=values)), INT64, [len(values)])
        branches[name] = branch.build()
    assert run(ops.If(**branches), np.array(True))[0].tolist() == [1, 2]
    assert run(ops.If(**branches), np.array(False))[0].tolist() == [3]


def test_loop_carries_its_state_and_stacks_the_rest(run):
    body = lx.GraphBuilder().subgraph("body")
    step, going = body.input("step", INT64, []), body.input("going", BOOL, [])
    (total,) = body.node("Add", [body.input("total", INT64, []), step])
    body.output(*body.emit(ops.Identity(), [going]), BOOL, [])
    body.output(total, INT64, [])
    body.output(*body.emit(ops.Identity(), [total]), INT64, [])
    last, sums = run(ops.Loop(body=body.build()), np.array(5), np.array(True), np.array(0))
    assert (last, sums.tolist()) == (10, np.arange(5).cumsum().tolist())


def test_scan_runs_along_its_axis_in_its_direction(run):
    body = lx.GraphBuilder().subgraph("body")
    (total,) = body.node("Add", [body.input("total", FLOAT, [3]), body.input("item", FLOAT, [3])])
    body.output(total, FLOAT, [3])
    body.output(*body.emit(ops.Identity(), [total]), FLOAT, [3])
    op = ops.Scan(
        body=body.build(),
        num_scan_inputs=1,
        scan_input_axes=[1],
        scan_input_directions=[1],
        scan_output_axes=[-1],
    )
    last, sums = run(op, np.zeros(3, np.float32), X)
    assert_allclose(last, X.sum(1))
    assert_allclose(sums, X[:, ::-1].cumsum(1))
