"""Operators as checked, immutable classes: the built-in ones, and `operator` for your own."""

from typing import TYPE_CHECKING, Any

from ..schema import operator_names as _operator_names
from .categories import (
    CastMap,
    CategoryMapper,
    DictVectorizer,
    LabelEncoder,
    OneHotEncoder,
    ZipMap,
)
from .control import If, Loop, Scan
from .declaration import attr, operator
from .features import (
    ArrayFeatureExtractor,
    Binarizer,
    FeatureVectorizer,
    Imputer,
    Normalizer,
    Scaler,
)
from .importing import ImportedModel, Raw, Typed, Visitor, import_model
from .lists import Floats, Ints, Strings, TensorLike
from .predictors import LinearClassifier, LinearRegressor, SVMClassifier, SVMRegressor
from .standard import Cast, Concat, Constant, Gather, Identity, Reshape
from .table import STANDARD
from .table import standard_class as _standard_class
from .trees import TreeEnsemble, TreeEnsembleClassifier, TreeEnsembleRegressor

# The classes from the table are not listed: `import *` would hide names such as typing.Optional.
__all__ = [
    "STANDARD",
    "ArrayFeatureExtractor",
    "Binarizer",
    "Cast",
    "CastMap",
    "CategoryMapper",
    "Concat",
    "Constant",
    "DictVectorizer",
    "FeatureVectorizer",
    "Floats",
    "Gather",
    "Identity",
    "If",
    "ImportedModel",
    "Imputer",
    "Ints",
    "LabelEncoder",
    "LinearClassifier",
    "LinearRegressor",
    "Loop",
    "Normalizer",
    "OneHotEncoder",
    "Raw",
    "Reshape",
    "SVMClassifier",
    "SVMRegressor",
    "Scaler",
    "Scan",
    "Strings",
    "TensorLike",
    "TreeEnsemble",
    "TreeEnsembleClassifier",
    "TreeEnsembleRegressor",
    "Typed",
    "Visitor",
    "ZipMap",
    "attr",
    "import_model",
    "operator",
]

if TYPE_CHECKING:
    from .generated import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        if not name[:1].isupper() or (kind := _standard_class(name)) is None:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = kind
        return kind

    def __dir__() -> list[str]:
        return sorted({*globals(), *_operator_names("")})
