import os
import sys

import pytest

from keyhaul.programs import cpus
from tests.support.tools import call

V1 = {"cpu,cpuacct/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, [1.5]),
        ("0::/", {"cpu.max": "max 100000\n"}, []),
        ("0::/pod/app", {"pod/app/cpu.max": "max 100000", "pod/cpu.max": "50000 100000"}, [0.5]),
        ("3:cpu,cpuacct:/pod/app\n0::/", V1 | {"cpu,cpuacct/cpu.cfs_quota_us": "200000\n"}, [2]),
        ("3:cpu,cpuacct:/", V1 | {"cpu,cpuacct/cpu.cfs_quota_us": "-1\n"}, []),
        ("3:cpuset:/", {"cpu.max": "100000 100000"}, []),
        ("0::/", {"cpu.max": "nonsense"}, []),
        ("nonsense", {}, []),
    ],
)
def test_quotas_of_control_groups(tmp_path, groups, files, expected):
    named = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": groups}
    for name, text in named.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cpus.quotas(tmp_path)) == expected


@pytest.mark.parametrize(("quotas", "expected"), [([], 8), ([0.1], 1), ([4, 2.5], 3), ([64], 8)])
def test_the_tightest_limit_counts_rounded_up(monkeypatch, quotas, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(cpus, "quotas", lambda _: quotas)
    assert cpus.cpu_limit.__wrapped__() == expected


def test_affinity_counts():
    program = (
        "import os; from keyhaul.programs.cpus import cpu_limit;"
        "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(cpu_limit())"
    )
    assert call(sys.executable, "-c", program) == b"1\n"
