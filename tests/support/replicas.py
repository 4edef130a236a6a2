"""Two servers behind the example's HAProxy."""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from support.servers import dial, free_port, serving_process, wait_until

CONFIG = Path(__file__).parents[2] / "examples" / "haproxy" / "haproxy.cfg"
HAPROXY = shutil.which("haproxy", path=f"{os.environ['PATH']}:/usr/sbin")


def accepts(address):
    with suppress(OSError), dial(address):
        return True


@contextmanager
def behind_haproxy(bundle, tmp_path):
    with ExitStack() as stack:
        front = f"127.0.0.1:{free_port()}"
        config = CONFIG.read_text().replace("127.0.0.1:7433", front)
        replicas = []
        for number in (1, 2):
            replica = stack.enter_context(
                serving_process(bundle, tmp_path / f"{number}.log", "--metrics", "127.0.0.1:0")
            )
            health = replica.events("metrics")[0]["address"].rpartition(":")[2]
            example = f"127.0.0.1:750{number} port 950{number}"
            assert example in config
            config = config.replace(example, f"{replica.address} port {health}")
            replicas.append(replica)
        (tmp_path / "haproxy.cfg").write_text(config)
        proxy = stack.enter_context(
            subprocess.Popen([HAPROXY, "-db", "-f", tmp_path / "haproxy.cfg"])
        )
        stack.callback(proxy.kill)
        wait_until(lambda: accepts(front))
        yield front, replicas
