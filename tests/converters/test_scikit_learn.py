import numpy as np
import obliq
import pytest
from skl2onnx import to_onnx
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

CLASSIFIERS = {
    "logistic": lambda: LogisticRegression(max_iter=1000),
    "mlp": lambda: MLPClassifier([16], max_iter=60, random_state=0),
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("classifier", CLASSIFIERS)
# The features of the first range from 0.001 to 4,000.
@pytest.mark.parametrize("load", [datasets.load_breast_cancer, datasets.load_wine])
def test_a_scaled_classifier(classifier, load):
    x, labels = load(return_X_y=True)
    x = x.astype(np.float32)
    pipeline = make_pipeline(StandardScaler(), CLASSIFIERS[classifier]()).fit(x, labels + 5)
    program = obliq.compile(to_onnx(pipeline, x[:1]), x[:32], calibration=[x[::2]])
    for answer, rows in ((program.simulate, x), (program.run, x[1::20])):
        result = answer(rows)
        predicted, probabilities = result.outputs.values()
        error = np.abs(probabilities - pipeline.predict_proba(rows)).max()
        assert predicted.tolist() == pipeline.predict(rows).tolist()
        assert error <= 0.01
        print(f"\n{classifier}, {len(rows)} rows: error {error:.4f}, {result.stats}")
