"""Real models, imported as typed and written again."""

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import ops

ML = "ai.onnx.ml"


def emitted_afresh(model):
    """The model with each ml node built again from its operator alone."""
    builder, nodes = lx.GraphBuilder().subgraph("scratch"), []
    for payload in lx.import_model(model).payloads:
        node = payload.node
        if node.domain == ML:
            assert isinstance(payload, ops.Typed), lx.import_model(model).warnings
            builder.emit(payload.op, node.inputs, node.outputs)
            node = builder.build().nodes[-1]
        nodes.append(node)
    return model.replace(graph=model.graph.replace(nodes=nodes))


def assert_same(one, other):
    for a, b in zip(one, other, strict=True):
        np.testing.assert_equal(a, b)


def test_unchanged_payloads_are_written_back_byte_for_byte(corpus_model):
    with lx.open(corpus_model) as model:
        payloads = list(lx.import_model(model).payloads)
        assert all(payload.to_node() is payload.node for payload in payloads)
        graph = model.graph.replace(nodes=[payload.to_node() for payload in payloads])
        assert lx.encode_model(model.replace(graph=graph)) == corpus_model.read_bytes()


def sample(type, random):
    if isinstance(type, lx.MapType):
        return {"amy": 1.0, "chin": 200.0}
    shape = [dim if isinstance(dim, int) and dim > 0 else 1 for dim in type.shape]
    values = random.uniform(0, 2, shape)
    if type.dtype == lx.DataType.STRING:
        return values.astype(int).astype(str).astype(object)
    return values.astype("f4" if type.dtype == lx.DataType.FLOAT else type.dtype.name.lower())


def test_every_ml_node_in_the_corpus_is_typed_and_predicts_the_same(corpus, run_model):
    compared = 0
    for path in sorted(set(corpus.rglob("*.onnx")) - set(corpus.rglob("invalid.onnx"))):
        model = lx.open(path)
        if not any(node.domain == ML for node in model.graph.nodes):
            continue
        again, random = emitted_afresh(model), np.random.default_rng(0)
        fed = [v for v in model.graph.inputs if v.name not in model.graph.initializers]
        inputs = {value.name: sample(value.type, random) for value in fed}
        try:
            expected = run_model(path, inputs)
        except Exception:  # onnxruntime refuses the original, so the operators are compared
            ours, theirs = (lx.import_model(each).payloads for each in (again, model))
            assert [getattr(p, "op", p) for p in ours] == [getattr(p, "op", p) for p in theirs]
        else:
            assert_same(run_model(lx.encode_model(again), inputs), expected)
            compared += 1
    assert compared >= 20


ESTIMATORS = [
    "preprocessing.StandardScaler()",
    "preprocessing.Normalizer()",
    "preprocessing.Binarizer(threshold=3.0)",
    "preprocessing.OneHotEncoder(handle_unknown='ignore')",
    "preprocessing.OrdinalEncoder()",
    "impute.SimpleImputer()",
    "feature_selection.SelectKBest(k=2)",
    "linear_model.LogisticRegression(max_iter=500)",
    "linear_model.RidgeClassifier()",
    "linear_model.Ridge()",
    "linear_model.RidgeClassifier(fit_intercept=False)",
    "svm.LinearSVC(fit_intercept=False)",
    "svm.LinearSVC()",
    "svm.SVC()",
    "svm.SVR()",
    "svm.OneClassSVM()",
    "tree.DecisionTreeRegressor()",
    "ensemble.RandomForestClassifier(3)",
    "ensemble.GradientBoostingClassifier(n_estimators=3)",
    "ensemble.GradientBoostingRegressor(n_estimators=3)",
    "ensemble.AdaBoostClassifier(n_estimators=3)",
    "ensemble.IsolationForest(n_estimators=3)",
    "neighbors.KNeighborsClassifier()",
]


@pytest.mark.parametrize("estimator", ["LinearRegression", "Ridge", "Lasso"])
def test_a_regressor_with_several_targets_and_no_intercept_is_valid(run_model, estimator):
    skl2onnx, models = pytest.importorskip("skl2onnx"), pytest.importorskip("sklearn.linear_model")
    x = np.random.default_rng(0).normal(size=(20, 4)).astype(np.float32)
    fitted = getattr(models, estimator)(fit_intercept=False).fit(x, 5 * x[:, :3] + 1)
    model = lx.decode_model(skl2onnx.to_onnx(fitted, x[:1]).SerializeToString())
    assert (lx.validate(model), lx.import_model(model).warnings) == ([], [])
    (found,) = run_model(lx.encode_model(emitted_afresh(model)), {"X": x})
    np.testing.assert_allclose(found, fitted.predict(x), atol=1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_fresh_skl2onnx_export_is_typed_and_predicts_the_same(run_model, estimator, classes):
    skl2onnx, sklearn = pytest.importorskip("skl2onnx"), pytest.importorskip("sklearn")
    x, y = sklearn.datasets.load_iris(return_X_y=True)
    x = x.round().astype(np.int64 if "Encoder" in estimator else np.float32)
    fitted = eval(f"sklearn.{estimator}").fit(x, y % classes)
    data = skl2onnx.to_onnx(fitted, x[:1], target_opset={"": 18, ML: 3}).SerializeToString()
    model = lx.decode_model(data)
    assert any(node.domain == ML for node in model.graph.nodes)
    assert (lx.validate(model), lx.import_model(model).warnings) == ([], [])
    again = lx.encode_model(emitted_afresh(model))
    assert_same(run_model(again, {"X": x}), run_model(data, {"X": x}))
