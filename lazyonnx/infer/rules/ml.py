"""The operators of `ai.onnx.ml`."""

from __future__ import annotations

from typing import Any

from ...ir.datatype import DataType
from ...schema import ML
from ..call import Call, Outputs, rule
from ..dims import product
from ..values import Value
from .containers import element_of

_BY_SUFFIX = {
    "strings": DataType.STRING,
    "ints": DataType.INT64,
    "int64s": DataType.INT64,
    "floats": DataType.FLOAT,
}


def _listed(call: Call, prefix: str) -> tuple[DataType, int]:
    """The element type and length of whichever list called `prefix_...` the node has."""
    for suffix, dtype in _BY_SUFFIX.items():
        if count := len(call.attribute(f"{prefix}_{suffix}", ())):
            return dtype, count
    return DataType.UNDEFINED, 0


def _rows(call: Call) -> Any:
    """How many samples there are. A vector is one."""
    shape = call.input(0).shape
    return None if shape is None or len(shape) > 2 else shape[0] if len(shape) == 2 else 1


@rule("Binarizer Imputer Normalizer Scaler", ML)
def same_shape(call: Call) -> Outputs:
    return call.shape(0)


@rule("ArrayFeatureExtractor", ML)
def extract_features(call: Call) -> Outputs:
    shape, indices = call.shape(0), call.input(1).shape
    # onnxruntime makes a row of a vector.
    return (*(shape[:-1] or (1,)), None if indices is None else product(indices))


@rule("CastMap", ML)
def cast_map(call: Call) -> Outputs:
    dtype = DataType[call.attribute("cast_to").removeprefix("TO_")]
    sparse = call.attribute("map_form") == "SPARSE"
    return Value(dtype, (1, call.attribute("max_map") if sparse else None))


@rule("CategoryMapper LabelEncoder", ML)
def map_labels(call: Call) -> Outputs:
    if call.op_type == "CategoryMapper" or call.opset < 2:
        swapped = {DataType.STRING: DataType.INT64, DataType.INT64: DataType.STRING}
        dtype = swapped.get(call.input(0).dtype, DataType.UNDEFINED)
    elif (tensor := call.attribute("values_tensor", None)) is not None:
        dtype = tensor.dtype
    else:
        dtype, _ = _listed(call, "values")
    return Value(dtype, call.input(0).shape)


@rule("DictVectorizer", ML)
def vectorize_map(call: Call) -> Outputs:
    vocabulary = call.attribute("string_vocabulary", ()) or call.attribute("int64_vocabulary")
    return Value(element_of(call.input(0)).dtype, (1, len(vocabulary)))


@rule("FeatureVectorizer", ML)
def vectorize_features(call: Call) -> Outputs:
    return _rows(call), sum(call.attribute("inputdimensions"))


@rule("OneHotEncoder", ML)
def encode_one_hot(call: Call) -> Outputs:
    return (*call.shape(0), _listed(call, "cats")[1])


@rule("LinearClassifier SVMClassifier TreeEnsembleClassifier", ML)
def classify(call: Call) -> Outputs:
    dtype, classes = _listed(call, "classlabels")
    scores: int | None = classes
    if call.op_type == "LinearClassifier":
        scores = len(call.attribute("intercepts", ())) or None
        scores = 2 if scores == 1 and classes == 2 else scores
    elif call.op_type == "SVMClassifier" and classes > 2:
        # Without probabilities, there is a score for each pair of classes.
        if sum(call.attribute("vectors_per_class", ())) and not call.attribute("prob_a", ()):
            scores = classes * (classes - 1) // 2
    elif classes < 2:
        scores = None
    return [Value(dtype, (_rows(call),)), (_rows(call), scores)]


@rule("LinearRegressor", ML)
def regress_linearly(call: Call) -> Outputs:
    return _rows(call), call.attribute("targets")


@rule("SVMRegressor", ML)
def regress_by_vectors(call: Call) -> Outputs:
    return _rows(call), 1


@rule("TreeEnsemble TreeEnsembleRegressor", ML)
def regress_by_trees(call: Call) -> Outputs:
    return _rows(call), call.attribute("n_targets", None)


@rule("ZipMap", ML)
def zip_map(call: Call) -> Outputs:
    row = Value(_listed(call, "classlabels")[0], kind="map", element=Value(DataType.FLOAT))
    return Value(kind="sequence", element=row)
