"""A scikit-learn pipeline on a patient's secret measurements. Needs `pip install skl2onnx`."""

import numpy as np
import obliq
from skl2onnx import to_onnx
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

features, labels = load_breast_cancer(return_X_y=True)
features = features.astype(np.float32)
known, patient = features[:-1], features[-1:]
pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(known, labels[:-1])

program = obliq.compile(to_onnx(pipeline, known[:1]), known[:1], calibration=[known])
result = program.run(patient)
private, plain = result.outputs["output_probability"], pipeline.predict_proba(patient)
print(f"private: {private}, float: {plain}")
print(result.stats)
