import os

import pytest
from obliq.runtime.machine import usable_memory, usable_processors

SERVICE = "system.slice/model.service"


def machine(root, groups, files):
    for name, text in {
        "proc/self/cgroup": groups,
        **{f"sys/fs/cgroup/{k}": v for k, v in files.items()},
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"memory.max": 1000, "cpu.max": "50000 100000"}),
        (
            f"0::/{SERVICE}",
            {
                f"{SERVICE}/memory.max": "max",
                "system.slice/memory.max": 1000,
                f"{SERVICE}/cpu.max": "50000 100000",
            },
        ),
        (
            "4:memory:/docker/0a\n3:cpu,cpuacct:/docker/0a",
            {
                "memory/memory.limit_in_bytes": 1000,
                "cpu,cpuacct/cpu.cfs_quota_us": 100000,
                "cpu,cpuacct/cpu.cfs_period_us": 100000,
            },
        ),
    ],
    ids=["container", "systemd", "version 1"],
)
def test_a_limit_is_found(tmp_path, groups, files):
    root = machine(tmp_path, groups, files)
    assert (usable_memory(root), usable_processors(root)) == (1000, 1)


def test_no_limit_leaves_the_whole_machine(tmp_path):
    files = {"cpu.max": "max 100000", "cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}
    root = machine(tmp_path, "0::/\n1:cpu:/", files)
    assert usable_processors(root) == len(os.sched_getaffinity(0))
    assert usable_memory(root) == os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
