"""Replies from a server: what it sees, what it holds, and the command line."""

import json
from contextlib import contextmanager

import obliq
import pytest
from obliq import _kernels
from obliq.runtime import budget
from obliq.runtime.generation import Request, block_at, generate
from support.decoders import FAULTY_WORD, TOKENS, assert_greedy, save_decoder
from support.relay import Relay
from support.servers import cli, serving, wait_until

from ..kernels.parties import Parties
from ..kernels.test_privacy import recurring_pieces


class RecordedRuns:
    stats = failure = None

    def __init__(self, parties, program, order):
        self.parties, self.variants, self.order = parties, program.bundle.variants, list(order)
        self.states, self.stocks, self.outputs = (_kernels.State(), _kernels.State()), [], []

    def run(self, query):
        p, variant = self.parties, self.variants[self.order[0]]
        if not self.stocks:
            schedule, weights = variant.plan.schedule, variant.encoded_weights
            p.together(
                lambda: p.client.introduce(schedule, None),
                lambda: p.server.introduce(schedule, weights),
            )
            p.transcripts.pop()  # Every connection gets the same standing replies.
            count = block_at([x.plan for x in self.variants], self.order, 0)
            (own, _), (others, _) = p.together(
                lambda: p.client.prepare_many(schedule, None, count),
                lambda: p.server.prepare_many(schedule, weights, count),
            )
            self.stocks = list(zip(own, others, strict=True))
        (own, other), _ = self.stocks.pop(0), self.order.pop(0)
        (outputs, _), _ = p.together(
            lambda: p.client.run(own, query, self.states[0]),
            lambda: p.server.run(other, [], self.states[1]),
        )
        self.outputs.append(outputs)
        return outputs


def test_the_transcript_of_a_whole_reply(program):
    """Its sizes are those of any prompt of one chunk, even one that fails, and no piece recurs."""
    part, transcripts, made = program.bundle.public_part, [], []

    @contextmanager
    def open_runs(order):
        with Parties(record=True) as parties:
            made.append(RecordedRuns(parties.setup(), program, order))
            yield made[-1]
            transcripts.append(parties.transcripts)

    generate(part, Request.of(part, "no " * 17, 18, 0, None), open_runs, None, True)
    with pytest.raises(obliq.RangeError):
        generate(part, Request.of(part, f"{FAULTY_WORD} bad", 18, 3, None), open_runs, None, True)
    first, second = ([phase.sizes() for phase in phases] for phases in transcripts)
    assert first == second
    assert recurring_pieces([*transcripts[0], *transcripts[1]]) == 0
    # After a failure in the prompt, each step gives the token 0 and a range bit of 0.
    assert [[x.tolist() for x in outputs] for outputs in made[1].outputs[1:]] == [[[0], [0]]] * 18


def test_replies_follow_each_other_in_one_session(program, folder):
    with serving(program) as server, obliq.connect(server.address) as session:
        for prompt, count in (("good film", 20), ("who wrote it ?", 3)):
            reply = session.generate(prompt, count)
            assert_greedy(folder, prompt, reply.tokens)
            assert session.prepared == 0
        step, chunk = (plan.schedule for plan in session.plans[:2])
        assert reply.stats.online.rounds == chunk.online.rounds + 3 * step.online.rounds + 1
        with pytest.raises(obliq.InputError, match="one reply at a time"):
            session.generate("good", 4, on_text=lambda text: session.generate("bad", 1))
        assert_greedy(folder, "bad", session.generate("bad", 2).tokens)


def test_the_next_block_is_made_before_its_first_step(program):
    with serving(program) as server, obliq.connect(server.address) as session:
        done = []

        def wait_for_it(fraction):
            done.append(fraction)
            if len(done) == 1 + 12:
                wait_until(lambda: session.prepared == 4 + 2)

        session.progress = wait_for_it
        assert len(session.generate("good", 18).tokens) == len(done) - 1 == 18


def test_a_prepared_reply_needs_no_offline_phase(program):
    with serving(program) as server, obliq.connect(server.address) as session:
        session.prepare(1, tokens=20)
        assert session.prepared == 2 + 16
        made = server.service.queries.used
        session.generate("good " * 20, 5)
        # The 11 steps that never ran are given back.
        assert (made, server.service.queries.used, session.prepared) == (18, 7, 0)


def test_a_request_past_the_length_sends_nothing(program):
    with (
        serving(program) as server,
        Relay(server.address) as relay,
        obliq.connect(relay.address) as session,
    ):
        before = relay.moved
        with pytest.raises(obliq.InputError, match="past the limit"):
            session.generate("good film", TOKENS - 1)
        assert relay.moved == before


def test_a_client_that_leaves_frees_its_state(program):
    state = budget.state_bytes(program.bundle.plans)
    with serving(program) as server:
        with obliq.connect(server.address) as session:
            session.generate("good", 1)
            assert server.service.stock.used == state > 0

            def leave(text):
                assert server.service.stock.used > state
                session.close()

            with pytest.raises(obliq.PeerError, match="closed"):
                session.generate("good film", 16, on_text=leave)
        wait_until(server.is_empty)


def test_the_least_memory_is_enough_whatever_is_in_stock(program, folder):
    with serving(program) as server:
        least = server.service.model.least_bytes
    with (
        pytest.raises(obliq.InputError, match="max-memory"),
        serving(program, memory_bytes=least - 1),
    ):
        pass
    with (
        serving(program, memory_bytes=least) as server,
        obliq.connect(server.address, keep_prepared=3) as session,
    ):
        wait_until(lambda: session.prepared)
        assert_greedy(folder, "good film", session.generate("good film", 18).tokens)


def test_each_token_counts_against_the_limit_on_queries(program):
    with serving(program, queries=4) as server, obliq.connect(server.address) as session:
        assert len(session.generate("good", 3).tokens) == 3
        with pytest.raises(obliq.PeerError, match="at most 4 queries"):
            session.generate("good", 1)


def test_query_streams_a_reply(program, folder, bundle):
    chat = [{"role": "user", "content": "good film"}]
    with serving(program) as server:
        asked = ["query", server.address, "--text", "good film", "--max-new-tokens", 5]
        answer = json.loads(cli(*asked, "--chat", "--json").stdout)["predictions"]
        assert_greedy(folder, chat, answer["tokens"])
        done = cli(*asked, "--temperature", 0)
        assert done.stdout.strip() == program.generate("good film", 5, simulate=True).text.strip()
        assert "5 tokens" in done.stderr and "online" in done.stderr
    assert "a new token moves" in cli("inspect", bundle, "--tokens", 100).stdout


def test_the_options_of_a_reply_are_refused_elsewhere(text_bundle):
    done = cli("run", text_bundle, "--text", "good", "--temperature", 0, check=False)
    assert "--temperature is for a model that was converted with" in done.stderr


def test_the_demo_runs_between_two_processes(tmp_path):
    folder = save_decoder(tmp_path, "gpt2", num_hidden_layers=1, max_position_embeddings=24)
    done = cli("demo", "generate", "good film", "--model", folder, "--max-new-tokens", 4, "--json")
    (result,) = json.loads(done.stdout)["results"]
    assert (
        result.keys() == {"text", "completion", "tokens", "stats"}
        and result["stats"]["online"]["bytes"]
    )
    assert_greedy(folder, "good film", result["tokens"])
