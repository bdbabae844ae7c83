"""What a node needs in order to load, although its schema calls it optional.

Where the other attributes imply a value, it is filled in. Where nothing does, the node is refused.
`Scaler(scale=[2, 3])` gains `offset=[0, 0]`; `LinearRegressor()` is refused for `coefficients`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ..ir.datatype import DataType
from ..ir.tensor import Tensor
from ..ir.types import TensorType, Type
from .checks import length

Widths = Sequence[int | None]
"""The number of features in each input, where its declaration tells."""

Values = Mapping[str, Any]
"""Attribute values by name. None drops the attribute."""

# Of each of these groups of attributes, one must have entries.
_NEEDED = {
    "FeatureVectorizer": ["inputdimensions"],
    "GRU": ["hidden_size"],
    "Imputer": ["imputed_value_floats imputed_value_int64s"],
    "LSTM": ["hidden_size"],
    "LinearClassifier": ["coefficients", "classlabels_ints classlabels_strings"],
    "LinearRegressor": ["coefficients"],
    "OneHotEncoder": ["cats_int64s cats_strings"],
    "RNN": ["hidden_size"],
    "RegexFullMatch": ["pattern"],
    "SVMClassifier": ["coefficients", "classlabels_ints classlabels_strings", "kernel_params"],
    "SVMRegressor": ["coefficients", "kernel_params"],
    "TfIdfVectorizer": ["pool_int64s pool_strings"],
    "TreeEnsemble": ["n_targets"],
    "TreeEnsembleClassifier": ["classlabels_int64s classlabels_strings"],
    "TreeEnsembleRegressor": ["n_targets"],
    "ZipMap": ["classlabels_int64s classlabels_strings"],
}


def fill_in(op_type: str, op: Any, inputs: Sequence[Type | None]) -> Values:
    """The attributes to change in a node of a built-in operator, given its inputs' types."""
    return _RULES[op_type](op, list(map(_width, inputs))) if op_type in _RULES else {}


def find_gaps(op_type: str, op: Any, filled: Values) -> Iterator[str]:
    """What the node still lacks once the values `filled` are in."""

    def has(name: str) -> bool:
        return bool(length(filled.get(name, getattr(op, name))))

    for names in map(str.split, _NEEDED.get(op_type, ())):
        if not any(map(has, names)):
            yield f"it needs {' or '.join(names)}, which nothing implies"
    if op_type == "SVMClassifier" and has("support_vectors") != has("vectors_per_class"):
        yield "it needs support_vectors and vectors_per_class together"
    if op_type == "SVMRegressor" and op.n_supports and not has("support_vectors"):
        yield "it needs support_vectors, since n_supports is not 0"


def _scaler(op: Any, widths: Widths) -> Values:
    count = max(length(op.offset), length(op.scale), 1)
    return _missing(op, offset=[0.0] * count, scale=[1.0] * count)


def _feature_vectorizer(op: Any, widths: Widths) -> Values:
    return _missing(op, inputdimensions=widths) if None not in widths else {}


def _linear_classifier(op: Any, widths: Widths) -> Values:
    rows, entries = _classes(op), length(op.coefficients)
    if rows == 2 and (entries % 2 or entries == widths[0]):
        rows = 1  # two classes may share one row
    elif length(op.intercepts) == 1 and rows > 2:
        return {"intercepts": [op.intercepts[0]] * rows}
    return _missing(op, intercepts=[0.0] * rows)


def _svm_classifier(op: Any, widths: Widths) -> Values:
    classes = _classes(op)
    pairs = classes * (classes - 1) // 2 if length(op.vectors_per_class) else 1
    return _missing(op, rho=[0.0] * max(pairs, 1), **_kernel(op))


def _svm_regressor(op: Any, widths: Widths) -> Values:
    filled = dict(_missing(op, rho=[0.0], **_kernel(op)))
    if length(op.support_vectors) and not op.n_supports:
        filled["n_supports"] = length(op.coefficients)
    return filled


def _kernel(op: Any) -> Values:
    """Only the linear kernel has no use for its parameters."""
    return {"kernel_params": [0.0] * 3} if op.kernel_type == "LINEAR" else {}


def _tree_regressor(op: Any, widths: Widths) -> Values:
    if op.n_targets is not None:
        return {}
    bases = max(length(op.base_values), length(op.base_values_as_tensor))
    return {"n_targets": max(bases, max(op.target_ids or [0]) + 1)}


def _tree_ensemble(op: Any, widths: Widths) -> Values:
    return {} if op.n_targets is not None else {"n_targets": max(op.leaf_targetids or [0]) + 1}


def _category_mapper(op: Any, widths: Widths) -> Values:
    return _missing(op, cats_int64s=[], cats_strings=[])


def _label_encoder(op: Any, widths: Widths) -> Values:
    """Its tensors must have one dim."""
    tensors = {
        name: getattr(op, name) for name in ("keys_tensor", "values_tensor", "default_tensor")
    }
    return {
        name: tensor.replace(shape=[length(tensor)])
        for name, tensor in tensors.items()
        if isinstance(tensor, Tensor) and len(tensor.shape) != 1
    }


def _cast(op: Any, widths: Widths) -> Values:
    """These attributes change nothing for other types, and onnxruntime refuses them there."""
    applies = {
        "saturate": op.to.name.startswith("FLOAT8"),
        "round_mode": op.to == DataType.FLOAT8E8M0,
    }
    return {name: None for name in applies if not applies[name]}


def _width(type: Type | None) -> int | None:
    """How many features a vector, or each row of a matrix, has."""
    shape = type.shape if isinstance(type, TensorType) else None
    return shape[-1] if shape and len(shape) <= 2 and isinstance(shape[-1], int) else None


def _classes(op: Any) -> int:
    return max(length(op.classlabels_ints), length(op.classlabels_strings))


def _missing(op: Any, **values: Any) -> Values:
    return {name: value for name, value in values.items() if not length(getattr(op, name))}


_RULES: dict[str, Callable[[Any, Widths], Values]] = {
    "Cast": _cast,
    "CategoryMapper": _category_mapper,
    "FeatureVectorizer": _feature_vectorizer,
    "LabelEncoder": _label_encoder,
    "LinearClassifier": _linear_classifier,
    "SVMClassifier": _svm_classifier,
    "SVMRegressor": _svm_regressor,
    "Scaler": _scaler,
    "TreeEnsemble": _tree_ensemble,
    "TreeEnsembleRegressor": _tree_regressor,
}
