"""A job's cores and memory are those of its control groups."""

import os

import pytest

from hoipipe.models.runtime import devices

GB = 2**30
V1_MEMBER = "5:memory:/slurm/job/step\n3:cpu,cpuacct:/slurm/job/step\n0::/\n"


@pytest.fixture
def limits(tmp_path, monkeypatch):
    """Gives the cores and memory of a process in these groups, on a host with 224 threads."""
    monkeypatch.setattr(devices, "PROCESS_CGROUPS", tmp_path / "member")
    monkeypatch.setattr(devices, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(224), raising=False)
    monkeypatch.setattr(os, "sysconf", {"SC_PAGE_SIZE": GB, "SC_PHYS_PAGES": 2000}.get)

    def within(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(content))
        return devices.usable_cores(), devices.machine_memory() / GB

    return within


def test_a_containers_limits(limits):
    files = {"member": "0::/\n", "cpu.max": "250000 100000\n", "memory.max": 8 * GB}
    assert limits(files) == (3, 8)


def test_a_limit_above_the_own_group_applies(limits):
    files = {
        "member": "0::/job/step\n",
        "job/cpu.max": "400000 100000",
        "job/memory.high": 6 * GB,
        "job/step/cpu.max": "max 100000",
        "job/step/memory.max": "max",
    }
    assert limits(files) == (4, 6)


@pytest.mark.parametrize("group", ["slurm/job", "."])
def test_version_1_on_a_host_and_in_a_container(limits, group):
    files = {
        "member": V1_MEMBER,
        f"cpu,cpuacct/{group}/cpu.cfs_quota_us": 200000,
        f"cpu,cpuacct/{group}/cpu.cfs_period_us": 100000,
        f"memory/{group}/memory.limit_in_bytes": 5 * GB,
    }
    assert limits(files) == (2, 5)


def test_without_limits_the_whole_machine_is_used(limits):
    assert limits({}) == (224, 2000)
    files = {
        "member": V1_MEMBER,
        "cpu,cpuacct/cpu.cfs_quota_us": -1,
        "cpu,cpuacct/cpu.cfs_period_us": 100000,
        "memory/memory.limit_in_bytes": 2**63 - 4096,
    }
    assert limits(files) == (224, 2000)
