"""Trains a random forest on scikit-learn's iris data, and writes forest.onnx and table.csv, which tabular.py reads."""

from pathlib import Path

import numpy as np
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

iris = load_iris(as_frame=True)
table = iris.data.set_axis(["sepal_length", "sepal_width", "petal_length", "petal_width"], axis=1).astype(np.float32)
scaler = make_column_transformer((StandardScaler(), list(table)))
forest = make_pipeline(scaler, RandomForestClassifier(random_state=0)).fit(table, iris.target_names[iris.target])

# Without zipmap the probabilities are one matrix, and not a dictionary for each row.
Path("forest.onnx").write_bytes(to_onnx(forest, table[:1], options={"zipmap": False}).SerializeToString())
table[::50].to_csv("table.csv", index=False)
