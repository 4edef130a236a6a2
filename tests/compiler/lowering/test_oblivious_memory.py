"""Gathers and scatters at secret indices, against onnxruntime."""

import numpy as np
import obliq
import pytest
from support.graphs import Compiled, secret
from support.onnx_models import assert_close, float_outputs, model, normal, simplified

REDUCTIONS = ["none", "add", "mul", "max", "min"]


def typed(name, array):
    kind = {"f": "float", "i": f"int{8 * array.itemsize}", "b": "bool"}[array.dtype.kind]
    return f"{kind}[{','.join(map(str, array.shape))}] {name}"


class Model:
    """`body` makes `y` from `data`, which both parties hold a part of, and the other inputs.

    The input `ids` is shared too, unless it is `known`.
    """

    def __init__(self, body, x, known=False, **inputs):
        self.inputs = {"x": x, **{name: np.asarray(value) for name, value in inputs.items()}}
        head = ", ".join(typed(*item) for item in self.inputs.items())
        result = typed("y", x).partition("[")[0]
        sharing = "Xor" if x.dtype == bool else "Add"
        text = f"({head}) => ({result}[] y) {{ data = {sharing}(x, w) {body} }}"
        zeros = {}
        if "ids" in inputs and not known:
            text = text.replace("(data, ids", "(data, hidden").replace(
                "{", "{ hidden = Add(ids, z)", 1
            )
            zeros["z"] = np.zeros_like(self.inputs["ids"])
        self.proto = model(text, w=np.roll(x, 1), **zeros)
        self.program = obliq.compile(self.proto, self.inputs)

    def check(self, **changed):
        inputs = self.inputs | {name: np.asarray(value) for name, value in changed.items()}
        simplified(self.proto, inputs)
        for answer in (self.program.simulate, self.program.run):
            assert_close(answer(**inputs).outputs, float_outputs(self.proto, inputs), 0.005)

    @property
    def steps(self):
        return {
            step.op: step.attributes for step in self.program.bundle.variants[0].plan.instructions
        }

    @property
    def protocols(self):
        nodes = self.program.report().to_dict()["nodes"]
        return {name for node in nodes for name in node["protocol"].split(",")}


@pytest.mark.parametrize(
    ("shape", "axis", "protocol"),
    [
        ((1,), 0, "rotl"),
        ((2, 3), 0, "rotl"),
        ((3, 10, 2), 1, "rotl"),
        ((300, 200), 0, "dpf"),
        ((2**15,), 0, "dpf"),
        ((3, 50_000), -1, "dpf"),
    ],
)
def test_gather(shape, axis, protocol):
    length = shape[axis]
    ids = [[0, length - 1], [-1, -length]]
    gather = Model(f"y = Gather<axis={axis}>(data, ids)", normal(*shape), ids=ids)
    gather.check()
    gather.check(ids=[[length // 2, length // 2], [length // 3, -(length // 3)]])
    assert gather.protocols & {"rotl", "dpf"} == {protocol}


@pytest.mark.parametrize(("length", "protocol"), [(7, "rotl"), (40_000, "dpf")])
def test_gather_elements(length, protocol):
    ids = np.array([[0, -1], [length - 1, 3], [-length, 3]])
    elements = Model("y = GatherElements<axis=0>(data, ids)", normal(length, 3), ids=ids)
    elements.check()
    assert protocol in elements.protocols


@pytest.mark.parametrize(
    ("batch_axes", "depth", "known"), [(0, 3, True), (1, 1, True), (1, 2, False)]
)
def test_gather_nd(batch_axes, depth, known):
    x = normal(2, 70, 90, 2)
    ends = np.array(x.shape[batch_axes : batch_axes + depth])
    ids = np.full((2, 3, depth), 0 if known else ends - 1)
    gather = Model(f"y = GatherND<batch_dims={batch_axes}>(data, ids)", x, known, ids=ids)
    gather.check(ids=np.random.default_rng(0).integers(-ends, ends, ids.shape))


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("length", [3, 11, 2**14])
def test_scatter_elements_with_repeated_and_negative_indices(length, reduction):
    ids = np.array([[1, 2, 1 - length, 1], [-1, 0, length - 1, 2]])
    body = f'y = ScatterElements<axis=1, reduction="{reduction}">(data, ids, rows)'
    scatter = Model(body, normal(3, length), ids=ids, rows=2 * normal(2, 4))
    scatter.check()
    assert length < 100 or "dpf" in scatter.protocols


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_scatter_nd_with_repeated_and_negative_indices(reduction):
    ids = np.array([[1, 2], [-1, 0], [1, -48], [29, -50], [5, 5]])
    body = f'y = ScatterND<reduction="{reduction}">(data, ids, rows)'
    scatter = Model(body, normal(30, 50, 3), ids=ids, rows=2 * normal(5, 3))
    scatter.check()
    assert "dpf" in scatter.protocols


@pytest.mark.parametrize(
    ("x", "reduction"),
    [(np.arange(6) % 3 == 0, "none"), (np.arange(6) % 3 == 0, "add"), (np.arange(6) << 40, "none")],
    ids=["bool", "or", "int"],
)
def test_scatter_keeps_the_type(x, reduction):
    body = f'y = ScatterElements<reduction="{reduction}">(data, ids, rows)'
    Model(body, x, ids=[0, 2, 2], rows=x[[3, 3, 4]]).check()


SHARED_STEPS = {"read", "write", "mark"}


@pytest.mark.parametrize(
    ("shape", "step"),
    [((1,), "one_hot"), ((10, 2), "one_hot"), ((300, 200), "matmul"), ((50_000,), "refresh")],
)
def test_gather_at_known_indices(shape, step):
    length = shape[0]
    ids = [0, length - 1, -1, -length, length // 3, length // 3]
    gather = Model("y = Gather(data, ids)", normal(*shape), known=True, ids=ids)
    gather.check()
    assert step in gather.steps and not {*SHARED_STEPS, "negative"} & gather.steps.keys()


@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize(("length", "count"), [(3, 4), (4096, 4), (50_000, 2000)])
def test_scatter_at_known_indices(length, count, reduction):
    ids = np.random.default_rng(0).integers(-length, length, (2, count))
    ids[:, :3] = [1, 1 - length, -length]
    step = f'ScatterElements<axis=1, reduction="{reduction}">'
    body = f"shared = Relu(rows) y = {step}(data, ids, shared)"
    scatter = Model(body, normal(2, length), known=True, ids=ids, rows=normal(2, count))
    scatter.check()
    assert not {*SHARED_STEPS, "is_zero"} & scatter.steps.keys()
    assert length < 100 or ("buckets" in scatter.steps["scatter"]) == (count > 100)


def test_known_coordinates_stay_known():
    ids = np.array([[1, 2], [-1, 0], [1, -48], [29, -50], [0, -1]])
    scatter = Model(
        "y = ScatterND(data, ids, rows)", normal(30, 50), known=True, ids=ids, rows=normal(5)
    )
    scatter.check()
    assert "scatter" in scatter.steps and not SHARED_STEPS & scatter.steps.keys()


def test_the_client_indexes_its_own_data_by_itself():
    def make(b, x):
        rows = b.reshape(x, [1, 3, 1])
        return b.read(b.write(b.full((1, 5000, 1), 0, "int"), x, rows, False), x)

    ids = np.array([[4999, 7, -1]])
    compiled = Compiled(make, [ids], bounds=(-5000, 4999))
    assert compiled.run(ids).ravel().tolist() == [-1, 7, -1]
    assert {cost.protocol for cost in compiled.plan.schedule.costs} == {"local"}


def test_known_and_shared_accesses_see_each_others_writes():
    def make(b, x):
        array = b.add(secret(b, np.arange(2**16).reshape(1, -1, 1) % 97), b.sum(b.sum(x, 0), 1))
        for ids in [x, b.add(x, b.constant([[0, 1, 0]], public=False))] * 2:
            array = b.write(array, ids, b.add(b.read(array, ids), 1000), False)
        return b.read(array, x)

    ids = np.array([[5, -1, 5]])
    compiled = Compiled(make, [ids], bounds=(-20, 20))
    assert np.array_equal(compiled.run(ids), compiled.expected(ids))
    steps = [step.op for step in compiled.plan.instructions]
    assert {"pick", "read", "scatter"} <= {*steps} and steps.count("refresh") == 2


def test_scatter_into_zeros_reads_nothing():
    def make(b, x):
        return b.write(b.full((1, 5000, 1), 0, "int"), x, b.reshape(x, [1, 3, 1]), False)

    ids = np.array([[4999, 7, 4999]])
    compiled = Compiled(make, [ids])
    assert np.array_equal(compiled.run(ids), compiled.expected(ids))
    assert not {"refresh", "mark"} & {step.op for step in compiled.plan.instructions}


@pytest.mark.parametrize("length", [5, 8, 20_000, 2**14])
@pytest.mark.parametrize(
    "step",
    [
        "y = Gather(data, at)",
        "y = GatherElements(data, at)",
        "y = ScatterElements(data, at, rows)",
        'y = ScatterElements<reduction="max">(data, at, rows)',
    ],
)
def test_a_computed_index_outside_its_array(step, length):
    indexed = Model(f"at = Sub(a, b) {step}", normal(length), a=[length], b=[1], rows=normal(1))
    indexed.check(a=[-length], b=[0])
    for outside in (length, -length - 1, 2 * length + 1):
        with pytest.raises(obliq.RangeError, match="inside the model"):
            indexed.program.simulate(**indexed.inputs | {"a": [outside], "b": [0]})
    with pytest.raises(obliq.RangeError, match="inside the model"):
        indexed.program.run(**indexed.inputs | {"b": [0]})


def test_the_clients_own_index_outside_its_array():
    gather = Model("y = Gather(data, ids)", normal(1000), known=True, ids=[0])
    gather.check(ids=[999])
    with pytest.raises(obliq.RangeError, match=r"\[-1000, 999\]"):
        gather.program.run(**gather.inputs | {"ids": [1000]})


def test_each_coordinate_is_checked_by_itself():
    """(0, 5) would be a valid place in the flattened array."""
    scatter = Model("y = ScatterND(data, ids, rows)", normal(4, 5), ids=[[0, 1]], rows=normal(1))
    with pytest.raises(obliq.RangeError):
        scatter.program.run(**scatter.inputs | {"ids": [[0, 5]]})


def test_a_sample_outside_its_array_is_refused():
    with pytest.raises(obliq.InputError, match="index 6 is outside"):
        Model("at = Add(a, a) y = Gather(data, at)", normal(6), a=[3])


def test_too_many_indices_to_compare_are_refused():
    ids = np.zeros(20_000, np.int64)
    with pytest.raises(obliq.UnsupportedModelError, match="too many to compare"):
        Model("y = ScatterElements(data, ids, rows)", normal(9), ids=ids, rows=normal(20_000))


@pytest.mark.parametrize("known", [False, True])
def test_reads_and_writes_share_a_copy_until_the_stash_is_full(known):
    length, turns, count = 2**18, 12, 16

    def make(b, x):
        array = b.add(secret(b, np.arange(length).reshape(1, -1, 1) % 97), b.sum(b.sum(x, 0), 1))
        for turn in range(turns):
            ids = b.slice(x if known else b.add(x, b.constant([[0]], public=False)), 0, turn, 1)
            rows = b.add(b.read(array, ids), turn)
            array = b.write(array, ids, rows, False)
        return b.read(array, b.slice(x, 0, 0, 1))

    ids = np.random.default_rng(0).integers(-20, 20, (turns, count))
    compiled = Compiled(make, [ids], bounds=(-20, 20))
    assert np.array_equal(compiled.run(ids), compiled.expected(ids))
    steps = [step.op for step in compiled.plan.instructions]
    assert 1 < steps.count("refresh") < turns / 2


def test_an_entry_that_calibration_never_read_passes_the_range_check():
    def make(b, x):
        # The proof cannot see that these two cancel, so a check replaces it.
        loose = b.mul(b.cast(x, "float"), secret(b, [[1e4]]))
        array = b.add(b.sub(loose, b.add(loose, secret(b, [[0]]))), secret(b, [[[0.01], [30]]]))
        return b.relu(b.read(array, x))

    compiled = Compiled(make, [np.array([[0]])] * 4)
    assert compiled.run(np.array([[1]])) == pytest.approx(30, abs=0.01)


@pytest.mark.parametrize("fill", [-np.inf, -1e9])
@pytest.mark.parametrize(
    "step", ["ScatterElements<axis=1>(all, at, top)", "ScatterElements<axis=1>(x, at, some)"]
)
def test_a_scatter_can_make_the_mask_of_a_softmax(step, fill):
    proto = model(
        f"(float[3,6] x) => (float[3,6] y) {{ top, at = TopK(x, k) s = {step} y = Softmax(s) }}",
        k=[2],
        all=np.full((3, 6), fill),
        some=np.full((3, 2), fill),
    )
    inputs = {"x": normal(3, 6)}
    assert_close(obliq.compile(proto, inputs).run(**inputs).outputs, float_outputs(proto, inputs))


def test_a_failed_check_of_the_compilers_own_gives_its_reason():
    def make(b, x):
        return b.unless(b.less(x, 0), x, "a count is negative")

    with pytest.raises(obliq.InputError, match="In test a count is negative"):
        Compiled(make, [np.array([-1])])
