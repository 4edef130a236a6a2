"""Inputs and outputs whose columns differ by many decades."""

import numpy as np
import obliq
import pytest
import torch
from skl2onnx import to_onnx
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from support.accuracy import column_error, compile_quietly
from support.onnx_models import float_outputs, model
from support.torch_zoo import Formula
from torch import nn

MEANS = torch.tensor([40, 6e4, 5e-4, 2020, 1e-6])
DEVIATIONS = torch.tensor([12, 3e4, 3e-4, 3, 1e-6])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def people(count):
    return MEANS + DEVIATIONS * torch.randn(count, 5)


def scaled_mlp():
    scaler = nn.BatchNorm1d(5, eps=1e-30)
    scaler.running_mean, scaler.running_var = MEANS.clone(), DEVIATIONS**2
    return nn.Sequential(scaler, nn.Linear(5, 16), nn.ReLU(), nn.Linear(16, 2))


def folded_scaler():
    layer = nn.Linear(5, 3)
    layer.weight.data /= MEANS
    return layer


def unlike_outputs():
    layer = nn.Linear(5, 3)
    layer.weight.data *= torch.tensor([[3e5], [1], [1e-5]]) / MEANS
    layer.bias.data *= torch.tensor([3e5, 1, 1e-5])
    return layer


def features():
    def forward(layer, x):
        made = [
            x[:, 1:2] / x[:, :1].abs().add(5) / 1e3,
            x[:, 2:3] * x[:, 3:4],
            x[:, 4:].relu() * 1e6,
        ]
        return layer(torch.cat(made, 1))

    return Formula(forward, nn.Linear(3, 2))


def passed_through():
    return Formula(lambda x: torch.cat([x.relu() * 3, x.abs().sqrt(), x[:, 1:3] - x[:, :2]], 1))


@pytest.mark.parametrize(
    "make", [scaled_mlp, folded_scaler, unlike_outputs, features, passed_through]
)
def test_each_column_is_right_on_unseen_rows(make, tmp_path):
    module, known, unseen = make().eval(), people(256), people(32)
    compile_quietly(module, known[:32], calibration=[known]).save(tmp_path)
    (found,) = obliq.load(tmp_path).run(unseen).outputs.values()
    assert column_error(found, module(unseen).detach(), module(known).detach().numpy()) < 0.01


def test_channels_of_unlike_size():
    sizes = torch.tensor([1e-5, 1, 1e5])[:, None, None]
    module = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, 3, 1)).eval()
    module[0].weight.data /= sizes
    module[2].weight.data *= sizes[:, None]
    module[2].bias.data *= sizes.flatten()
    known, unseen = (sizes * torch.randn(count, 3, 6, 6) for count in (16, 2))
    found = compile_quietly(module, known[:2], calibration=[known]).run(unseen).outputs["output"]
    expected = module(unseen).detach().numpy()
    assert column_error(np.moveaxis(found, 1, -1), np.moveaxis(expected, 1, -1)) < 0.01


def test_only_the_clients_scales_are_public():
    module = scaled_mlp().eval()
    module[1].weight.data[::2] *= 1e5
    module[1].bias.data[::2] *= 1e5
    module[3].weight.data[:, ::2] /= 1e5
    program = compile_quietly(module, people(64))
    assert len(program.plan.inputs[0].scales.exponents) == 5
    listed = [step.attributes.get("values", [0]) for step in program.plan.instructions]
    assert all(len(set(values)) == 1 for values in listed)
    assert any("columns of 'input' are scaled" in fact for fact in program.report().public)


def test_a_small_column_has_a_range_of_its_own():
    program, row = compile_quietly(scaled_mlp().eval(), people(64)), people(64)
    row[3, 2] = 5
    with pytest.raises(obliq.RangeError, match=r"holds 5 in column 2.*larger samples"):
        program.run(row)


def test_a_declared_range_is_that_of_the_largest_column():
    module, known = scaled_mlp().eval(), people(64)
    program = compile_quietly(module, known, input_ranges={"input": (-3e5, 3e5)})
    assert column_error(program.run(known).outputs["output"], module(known).detach()) < 0.01


def test_exponentials_of_unlike_size():
    module, x = Formula(lambda x: (x + torch.tensor([-8, 0, 8])).exp()).eval(), torch.randn(64, 3)
    assert column_error(compile_quietly(module, x).run(x).outputs["output"], module(x)) < 0.01


def test_a_column_that_no_table_resolves_is_heard_of():
    module = Formula(lambda x: (x * torch.tensor([1, 1e-9])).tanh()).eval()
    with pytest.warns(obliq.AccuracyWarning, match="in column 1"):
        obliq.compile(module, torch.randn(64, 2))


def test_a_pipeline_of_scikit_learn():
    rows = people(300).numpy()
    labels = (rows[:, 2] / 3e-4 + rows[:, 0] / 12 > 5).astype(int)
    fitted = make_pipeline(StandardScaler(), LogisticRegression()).fit(rows, labels)
    proto = to_onnx(fitted, rows[:1], options={"zipmap": False})
    outputs = compile_quietly(proto, rows).simulate(rows).outputs
    assert outputs["label"].tolist() == fitted.predict(rows).tolist()
    np.testing.assert_allclose(outputs["probabilities"], fitted.predict_proba(rows), atol=0.005)


def test_a_tree_as_matrix_products_keeps_every_label():
    rows, labels = load_breast_cancer(return_X_y=True)
    rows = rows.astype(np.float32)
    tree = DecisionTreeClassifier(max_depth=5, random_state=0).fit(rows, labels).tree_
    splits, leaves = np.flatnonzero(tree.feature >= 0), np.flatnonzero(tree.feature < 0)
    turns = np.zeros((tree.node_count, tree.node_count))
    for node in splits:
        for child, turn in ((tree.children_left[node], 1), (tree.children_right[node], -1)):
            turns[:, child] = turns[:, node]
            turns[node, child] = turn
    paths = turns[np.ix_(splits, leaves)]
    proto = model(
        """(float[N,30] x) => (int64[N] y) { picked = MatMul(x, features)
        left = LessOrEqual(picked, thresholds) bits = Cast<to=1>(left) sums = MatMul(bits, paths)
        at = Equal(sums, lefts) leaf = Cast<to=1>(at) votes = MatMul(leaf, values)
        y = ArgMax<axis=1, keepdims=0>(votes) }""",
        features=np.eye(30)[:, tree.feature[splits]],
        thresholds=tree.threshold[splits],
        paths=paths,
        lefts=(paths > 0).sum(0).astype(float),
        values=tree.value[leaves, 0],
    )
    found = compile_quietly(proto, rows).run(rows).outputs["y"]
    assert found.tolist() == float_outputs(proto, {"x": rows})["y"].tolist()


@pytest.mark.parametrize("keyed", [False, True])
def test_whole_numbers_in_a_table_stay_whole(keyed):
    table = torch.tensor([[926862, 0.25e-3], [16000001, 0.11e-3], [-77, 0.9e-3], [350001, 0]])
    names = ["a", "b", "c", "d"]
    module = obliq.KeyedEmbedding(names, table) if keyed else nn.Embedding.from_pretrained(table)
    ids = obliq.hash_keys(names) if keyed else torch.arange(4)
    found = compile_quietly(module.eval(), ids).run(ids).outputs["output"]
    assert found[:, 0].tolist() == table[:, 0].tolist()
    assert column_error(found, table) < 0.005
