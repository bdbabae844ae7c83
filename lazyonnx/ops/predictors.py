"""The `ai.onnx.ml` linear models and support vector machines."""

from __future__ import annotations

from typing import Literal

from ..schema import ML
from .checks import length, one_of, same_length
from .declaration import attr, operator
from .lists import Floats, Ints, Strings

PostTransform = Literal["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
Kernel = Literal["LINEAR", "POLY", "RBF", "SIGMOID"]

_LABELS = ("classlabels_ints", "classlabels_strings")


def _check_rows(op: object, name: str, count: int, what: str) -> None:
    if count and (entries := length(getattr(op, name))) % count:
        raise ValueError(f"{name} has {entries:,} entries, not a row for each of {count:,} {what}")


def _check_kernel(kernel_params: Floats | None) -> None:
    if length(kernel_params) not in (0, 3):
        raise ValueError("kernel_params has three entries: gamma, coef0 and degree")


@operator(domain=ML, inputs=1, outputs=2)
class LinearClassifier:
    """Gives a label and scores. `coefficients` has one row for each class, flattened."""

    coefficients: Floats = attr()
    intercepts: Floats | None = attr(default=None)
    classlabels_ints: Ints | None = attr(default=None)
    classlabels_strings: Strings | None = attr(default=None)
    multi_class: int = attr(default=0)
    post_transform: PostTransform = attr(default="NONE")

    def __post_init__(self) -> None:
        labels = one_of(self, *_LABELS)
        if length(self.intercepts) > 1:  # two classes may share one row
            same_length(self, labels, "intercepts")
        _check_rows(self, "coefficients", length(self.intercepts), "intercepts")


@operator(domain=ML, inputs=1, outputs=1)
class LinearRegressor:
    """`X @ coefficients.T + intercepts`. `coefficients` has one row for each target, flattened."""

    coefficients: Floats | None = attr(default=None)
    intercepts: Floats | None = attr(default=None)
    targets: int = attr(default=1)
    post_transform: PostTransform = attr(default="NONE")

    def __post_init__(self) -> None:
        if self.targets < 1:
            raise ValueError("targets must be at least 1")
        # For a model without intercepts, skl2onnx writes one zero whatever the number of targets.
        count = length(self.intercepts)
        if count not in (0, self.targets) and self.intercepts not in ([0.0], [-0.0]):
            raise ValueError(f"intercepts has {count:,} entries, but targets is {self.targets:,}")
        _check_rows(self, "coefficients", self.targets, "targets")


@operator(domain=ML, inputs=1, outputs=2)
class SVMClassifier:
    """Gives a label and scores, which `prob_a` and `prob_b` turn into probabilities."""

    classlabels_ints: Ints | None = attr(default=None)
    classlabels_strings: Strings | None = attr(default=None)
    coefficients: Floats | None = attr(default=None)
    support_vectors: Floats | None = attr(default=None)
    vectors_per_class: Ints | None = attr(default=None)
    rho: Floats | None = attr(default=None)
    prob_a: Floats | None = attr(default=None)
    prob_b: Floats | None = attr(default=None)
    kernel_type: Kernel = attr(default="LINEAR")
    kernel_params: Floats | None = attr(default=None)
    post_transform: PostTransform = attr(default="NONE")

    def __post_init__(self) -> None:
        same_length(self, one_of(self, *_LABELS), optional=("vectors_per_class",))
        same_length(self, "prob_a", "prob_b")
        _check_kernel(self.kernel_params)
        if self.vectors_per_class is not None:
            _check_rows(self, "support_vectors", sum(self.vectors_per_class), "vectors")


@operator(domain=ML, inputs=1, outputs=1)
class SVMRegressor:
    """Support vector regression or, with `one_class=1`, +1 for inliers and -1 for outliers."""

    coefficients: Floats | None = attr(default=None)
    support_vectors: Floats | None = attr(default=None)
    n_supports: int = attr(default=0)
    rho: Floats | None = attr(default=None)
    one_class: int = attr(default=0)
    kernel_type: Kernel = attr(default="LINEAR")
    kernel_params: Floats | None = attr(default=None)
    post_transform: PostTransform = attr(default="NONE")

    def __post_init__(self) -> None:
        _check_kernel(self.kernel_params)
        _check_rows(self, "support_vectors", self.n_supports, "vectors")
