from dataclasses import replace

import numpy as np
import obliq
import pytest
from obliq.runtime.client.batch import Batch
from obliq.runtime.local import run_locally
from support import tiny


def test_run_and_simulate_match_the_float_model(mlp_program):
    x = tiny.rows()
    real, simulated = mlp_program.run(x), mlp_program.simulate(x=x)
    assert tiny.is_right(real.outputs["y"], x)
    assert tiny.is_right(simulated.outputs["y"], x)
    assert simulated.stats is None
    phases = real.stats.to_dict()
    assert list(phases) == ["setup", "offline", "online"]
    assert all(list(phase) == ["seconds", "bytes", "rounds"] for phase in phases.values())
    assert all(value > 0 for phase in phases.values() for value in phase.values())


def test_an_input_may_be_named_self():
    x = tiny.rows()
    assert tiny.is_right(tiny.compile_mlp(input_name="self").run(self=x).outputs["y"], x)


@pytest.mark.parametrize("count", [1, 3, 7])
def test_a_saved_program_takes_any_batch(tmp_path, count):
    tiny.compile_mlp(batch=3).save(tmp_path)
    x = tiny.rows(count, seed=count)
    program = obliq.load(tmp_path)
    result = program.run(x)
    assert tiny.is_right(result.outputs["y"], x)
    # The queries share their rounds, and with those the headers of their messages.
    one, queries = program.plan.schedule.online, -(-count // 3)
    headers = one.bytes - sum(cost.online_bytes for cost in program.plan.schedule.costs)
    assert result.stats.online.bytes == queries * (one.bytes - headers) + headers
    assert result.stats.online.rounds == one.rounds


def test_rows_that_may_depend_on_each_other_are_not_split(mlp_program):
    program = obliq.Program(replace(mlp_program.plan, rowwise=False), mlp_program.weights, {})
    with pytest.raises(obliq.InputError, match=r"\(2, 8\).*\(1, 8\)"):
        program.run(tiny.rows(2))


def test_an_empty_batch_is_refused(mlp_program):
    with pytest.raises(obliq.InputError, match="shapes"):
        mlp_program.run(tiny.rows(0))


def test_each_new_shape_is_recompiled_once(mlp_program):
    asked = []

    def recompile(inputs):
        asked.append(len(inputs["x"]))
        return tiny.compile_mlp(batch=asked[-1])

    program = obliq.Program(mlp_program.plan, mlp_program.weights, {}, recompile)
    for count in (1, 2, 2):
        assert tiny.is_right(program.simulate(tiny.rows(count)).outputs["y"], tiny.rows(count))
    assert asked == [2]


def test_a_failed_placement_does_not_stop_the_batch(mlp_program):
    asked, batch = [], Batch(mlp_program.plan, {"x": tiny.rows(3)})
    # An answer of None stands for ids that did not fit.
    with pytest.raises(obliq.ObliqError, match="buckets"):
        batch.result(map(asked.append, batch.queries()), None)
    assert len(asked) == 3


def test_a_failing_client_releases_the_local_server(mlp_program):
    def interrupt(fraction):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_locally(*mlp_program.bind([tiny.rows()], {}), progress=interrupt)


def test_text_is_padded_to_the_smallest_bucket_and_never_cut(text_bundle):
    program = obliq.load(text_bundle)
    for text, bucket in [("", 4), ("good bad film", 4), ("good good bad film", 8)]:
        inputs = program.tokenize(text)
        assert inputs["input_ids"].shape == (1, bucket)
        logits = program.run(**inputs).outputs["logits"]
        np.testing.assert_allclose(logits, tiny.text_result(text), atol=tiny.TOLERANCE)
    with pytest.raises(obliq.InputError, match="9 tokens, and the limit is 8"):
        program.tokenize("good " * 8)
    with pytest.raises(obliq.InputError, match="UTF-8"):
        program.tokenize("caf\udce9")


def test_text_needs_a_tokenizer(mlp_program):
    with pytest.raises(obliq.InputError, match="no tokenizer"):
        mlp_program.tokenize("good")


def test_a_query_that_both_parties_cannot_hold_is_refused(mlp_program, monkeypatch):
    stock = mlp_program.plan.schedule.stock_bytes
    monkeypatch.setattr("obliq.runtime.local.usable_memory", lambda: stock)
    with pytest.raises(obliq.ObliqError, match="two machines"):
        mlp_program.run(tiny.rows())
