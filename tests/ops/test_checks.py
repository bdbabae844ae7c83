import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import ops


def body(inputs, outputs):
    values = [lx.ValueInfo(f"v{at}") for at in range(max(inputs, outputs))]
    return lx.Graph("body", [], values[:inputs], values[:outputs])


FLOATS = {"imputed_value_floats": [1]}
TABLE = {"keys_strings": ["a"], "values_int64s": [1]}
LABELS = {"classlabels_ints": [0, 1]}
SCAN = {"body": body(2, 2), "num_scan_inputs": 1}


@pytest.mark.parametrize(
    ("kind", "fields", "words"),
    [
        (ops.Scaler, {"offset": [1], "scale": [1, 2]}, "scale has 2 entries and offset has 1"),
        (ops.Imputer, {}, "one of imputed_value_floats and imputed_value_int64s"),
        (ops.Imputer, {**FLOATS, "imputed_value_int64s": [1]}, "alternatives"),
        (ops.Imputer, {**FLOATS, "replaced_value_int64": -1}, "does not go with"),
        (ops.Normalizer, {"norm": "l1"}, "one of 'MAX'"),
        (ops.FeatureVectorizer, {"inputdimensions": [-1]}, "negative"),
        (ops.LabelEncoder, {"keys_strings": ["a"]}, "one of values_floats"),
        (ops.LabelEncoder, {**TABLE, "keys_floats": [1]}, "alternatives"),
        (ops.LabelEncoder, {**TABLE, "values_int64s": [1, 2]}, "one length"),
        (ops.LabelEncoder, {**TABLE, "default_string": "?"}, "not of the type"),
        (ops.LabelEncoder, {**TABLE, "default_tensor": np.int64([1, 2])}, "one element"),
        (ops.LabelEncoder, {**TABLE, "classes_strings": ["a"]}, "opset 1"),
        (ops.CategoryMapper, {"cats_strings": ["a"]}, "one length"),
        (ops.CategoryMapper, {"default_int64": 0, "default_string": ""}, "alternatives"),
        (ops.OneHotEncoder, {"cats_strings": ["a"], "cats_int64s": [1]}, "alternatives"),
        (ops.CastMap, {"cast_to": "FLOAT"}, "TO_FLOAT"),
        (ops.CastMap, {"map_form": "SPARSE", "max_map": 0}, "at least 1"),
        (ops.DictVectorizer, {}, "is needed"),
        (ops.ZipMap, {"classlabels_int64s": [1], "classlabels_strings": ["a"]}, "alternatives"),
        (ops.LinearClassifier, {"coefficients": [1]}, "is needed"),
        (ops.LinearClassifier, {**LABELS, "coefficients": [1], "intercepts": [0, 0]}, "a row"),
        (ops.LinearClassifier, {**LABELS, "coefficients": [], "intercepts": [0] * 3}, "length"),
        (ops.LinearRegressor, {"intercepts": [1, 2]}, "targets is 1"),
        (ops.LinearRegressor, {"intercepts": [1], "targets": 2}, "targets is 2"),
        (ops.LinearRegressor, {"post_transform": "SIGMOID"}, "LOGISTIC"),
        (ops.SVMClassifier, {**LABELS, "prob_a": [1]}, "one length"),
        (ops.SVMClassifier, {**LABELS, "kernel_type": "rbf"}, "RBF"),
        (ops.SVMRegressor, {"kernel_params": [1]}, "three entries"),
        (ops.SVMRegressor, {"n_supports": 2, "support_vectors": [1, 2, 3]}, "a row"),
        (ops.Cast, {"to": 0}, "DataType"),
        (ops.Constant, {}, "has none"),
        (ops.Constant, {"value_int": 0, "value_string": ""}, "value_int and value_string"),
        (ops.If, {"then_branch": body(0, 1), "else_branch": body(0, 2)}, "same number"),
        (ops.Loop, {"body": body(1, 2)}, "first two inputs"),
        (ops.Loop, {"body": body(4, 2)}, "2 states"),
        (ops.Scan, {**SCAN, "num_scan_inputs": 3}, "from 1 to"),
        (ops.Scan, {**SCAN, "scan_output_axes": [0, 1]}, "for 1 scan outputs"),
        (ops.Scan, {**SCAN, "scan_input_directions": [-1]}, "0 or 1"),
    ],
)
def test_construction_checks_what_the_schema_says_in_prose(kind, fields, words):
    with pytest.raises(ValueError, match=words):
        kind(**fields)


def test_an_empty_list_does_not_count_as_an_alternative():
    op = ops.ZipMap(classlabels_int64s=[], classlabels_strings=["a"])
    assert lx.export_model(op).graph.outputs[0].type.elem_type.key_type == lx.DataType.STRING
