"""Fits a classifier in scikit-learn, exports it, and runs it in onnxruntime."""

import numpy as np
import onnxruntime
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

import lazyonnx as lx
from lazyonnx import ops

iris = load_iris()
fitted = LogisticRegression(max_iter=500).fit(iris.data, iris.target_names[iris.target])

builder = lx.GraphBuilder("iris")
x = builder.input("X", lx.DataType.FLOAT, ["N", 4])
classifier = ops.LinearClassifier(
    coefficients=fitted.coef_.ravel(),
    intercepts=fitted.intercept_,
    classlabels_strings=fitted.classes_,
    post_transform="SOFTMAX",
)
label, scores = builder.emit(classifier, [x], ["label", "scores"])
(by_class,) = builder.emit(ops.ZipMap(classlabels_strings=fitted.classes_), [scores], ["by_class"])
builder.output(label, lx.DataType.STRING, ["N"])
score = lx.TensorType(lx.DataType.FLOAT)
builder.output(by_class, lx.SequenceType(lx.MapType(lx.DataType.STRING, score)))
lx.save(builder.build(), "iris.onnx")

session = onnxruntime.InferenceSession("iris.onnx")
labels, probabilities = session.run(None, {"X": iris.data.astype(np.float32)})
print(f"{(labels == fitted.predict(iris.data)).sum()} of {len(labels)} labels agree")
print(probabilities[0])
