"""A linear model scores a million secret rows. Needs `pip install scikit-learn skl2onnx`.

Each weight is a VOLE's scalar and a column of the batch its vector. With so few weights and so many
rows, the compiler takes those VOLEs from LPN in place of RLWE, and the report says so.
"""

import numpy as np
import obliq
from skl2onnx import to_onnx
from sklearn.datasets import make_regression
from sklearn.linear_model import Ridge

features, targets = make_regression(1_000_000, n_features=4, noise=5, random_state=0)
rows = features.astype(np.float32)
model = Ridge().fit(rows[:10_000], targets[:10_000])

program = obliq.compile(to_onnx(model, rows[:1]), rows, link="wan")
print(program.report())
result = program.run(rows)
private, plain = result.outputs["variable"][:, 0], model.predict(rows)
print(f"largest error: {abs(private - plain).max():.3f}, in scores of up to {abs(plain).max():.0f}")
print(result.stats)
