import os

import pytest

from oarlock.devices.cpu import default_threads

V2 = "30 24 0:26 {} /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw\n"
V1 = "35 25 0:30 {} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"


def v1_quota(folder, quota):
    folder = f"cpu,cpuacct/{folder}"
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A machine with 8 cores of 2 threads each."""

    def build(allowed=range(16), groups="", mounts="", limits=None):
        files = {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts}
        files |= {f"sys/fs/cgroup/{name}": text for name, text in (limits or {}).items()}
        for cpu in range(16):
            files[f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"] = (
                f"{cpu % 8},{cpu % 8 + 8}"
            )
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(allowed), raising=False)
        return tmp_path

    return build


@pytest.mark.parametrize(("allowed", "threads"), [(range(16), 8), ([3, 5], 2), ([3, 11], 1)])
def test_counts_the_physical_cores_in_the_affinity_mask(host, allowed, threads):
    assert default_threads(host(allowed)) == threads


@pytest.mark.parametrize(
    ("groups", "mounts", "limits", "threads"),
    [
        ("0::/", V2.format("/"), {"cpu.max": "200000 100000"}, 2),
        ("0::/", V2.format("/"), {"cpu.max": "max 100000"}, 8),
        ("0::/", V2.format("/"), {"cpu.max": "50000 100000"}, 1),
        ("0::/a/b", V2.format("/"), {"a/cpu.max": "350000 100000", "a/b/cpu.max": "600000 100000"}, 3),
        ("0::/pod/a", V2.format("/pod"), {"a/cpu.max": "400000 100000"}, 4),
        ("4:cpu,cpuacct:/docker/x\n3:cpuset:/y", V1.format("/docker/x"), v1_quota(".", "200000"), 2),
        ("4:cpu,cpuacct:/a/b\n0::/", V1.format("/"), v1_quota("a", "300000") | v1_quota("a/b", "-1"), 3),
        ("nonsense", "nonsense", {}, 8),
    ],
)
def test_obeys_the_tightest_quota_above_the_process(host, groups, mounts, limits, threads):
    assert default_threads(host(groups=groups, mounts=mounts, limits=limits)) == threads


def test_needs_neither_proc_nor_sys(host, tmp_path):
    host([1, 2, 3])
    assert default_threads(tmp_path / "absent") == 3
