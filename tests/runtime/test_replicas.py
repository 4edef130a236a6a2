import obliq
import pytest
from support import tiny
from support.replicas import HAPROXY, behind_haproxy
from support.servers import wait_until

pytestmark = pytest.mark.skipif(not HAPROXY, reason="needs haproxy")


def test_one_of_two_replicas_stops(mlp_bundle, tmp_path, still_serves):
    with behind_haproxy(mlp_bundle, tmp_path) as (front, replicas):
        for _ in range(4):
            still_serves(front)
        wait_until(lambda: all(replica.events("online") for replica in replicas))

        replicas[0].child.terminate()
        assert replicas[0].child.wait(20) == 0
        for _ in range(4):
            still_serves(front)
        wait_until(lambda: sum(len(replica.events("online")) for replica in replicas) == 8)


def test_a_stocked_session_moves_to_the_replica_that_is_left(mlp_bundle, tmp_path, caplog):
    x = tiny.rows()
    with (
        behind_haproxy(mlp_bundle, tmp_path) as (front, replicas),
        obliq.connect(front, keep_prepared=2) as session,
    ):
        wait_until(lambda: session.prepared == 2)
        assert tiny.is_right(session.run(x).outputs["y"], x)
        wait_until(lambda: any(replica.events("online") for replica in replicas))
        own, other = sorted(replicas, key=lambda replica: not replica.events("online"))
        # The proxy has sent the second connection elsewhere first, and it has found its way.
        assert own.events("online")[0]["connection"] != own.events("offline")[0]["connection"]
        own.child.kill()
        wait_until(lambda: other.events("offline") and session.prepared == 2)
        assert tiny.is_right(session.run(x).outputs["y"], x)
    assert not caplog.records
