"""The values of the string attributes of `ai.onnx`, which the schemas give only in prose."""

from __future__ import annotations

# By attribute, or by operator and attribute. After "@" is the opset that a value came in.
_CHOICES = {
    "approximate": "none tanh",
    "auto_pad": "NOTSET SAME_UPPER SAME_LOWER VALID",
    "case_change_action": "NONE LOWER UPPER",
    "direction": "forward reverse bidirectional",
    "keep_aspect_ratio_policy": "stretch not_larger not_smaller",
    "nearest_mode": "round_prefer_floor round_prefer_ceil floor ceil",
    "padding_mode": "zeros border reflection",
    "pixel_format": "RGB BGR Grayscale",
    "round_mode": "up down nearest",
    "update_rule": "linear gated delta gated_delta",
    "BitShift.direction": "LEFT RIGHT",
    "CausalConvWithState.activation": "none silu swish",
    "DepthToSpace.mode": "DCR CRD",
    "GridSample.mode": "linear nearest cubic bilinear bicubic",
    "NegativeLogLikelihoodLoss.reduction": "none sum mean",
    "Pad.mode": "constant reflect edge wrap@19",
    "Resize.coordinate_transformation_mode": """
        half_pixel half_pixel_symmetric@19 pytorch_half_pixel align_corners asymmetric
        tf_half_pixel_for_nn tf_crop_and_resize
    """,
    "Resize.mode": "nearest linear cubic@11",
    "RoiAlign.coordinate_transformation_mode": "half_pixel output_half_pixel",
    "RoiAlign.mode": "avg max",
    "ScatterElements.reduction": "none add mul max@18 min@18 mean@29",
    "ScatterND.reduction": "none add mul max@18 min@18 mean@29",
    "SoftmaxCrossEntropyLoss.reduction": "none sum mean",
    "SpaceToDepth.mode": "DCR CRD",
    "TensorScatter.mode": "linear circular",
    "TfIdfVectorizer.mode": "TF IDF TFIDF",
    "Upsample.mode": "nearest linear bilinear",
}


def choices_of(op_type: str, attribute: str) -> dict[str, int]:
    """The values of a string attribute, each with its first opset. Empty if it takes any."""
    listed = _CHOICES.get(f"{op_type}.{attribute}") or _CHOICES.get(attribute, "")
    pairs = (choice.partition("@") for choice in listed.split())
    return {value: int(since or 1) for value, _, since in pairs}
