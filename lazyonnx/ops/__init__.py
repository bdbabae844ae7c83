"""Operators as checked, immutable classes: the built-in ones, and `operator` for your own."""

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
from .trees import TreeEnsemble, TreeEnsembleClassifier, TreeEnsembleRegressor

__all__ = [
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
