"""How many threads the CPU device uses, and how it splits a job."""

import pytest

from poolserve.core.devices import cpu


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "9900000 100000"}, 16),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "50000 100000"}, 1),
        ("3:cpu,cpuacct:/docker/1", {"cpu,cpuacct/cpu.cfs_quota_us": "400", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 4),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 16),
    ],
)
def test_cores_follow_the_cgroup_quota_and_affinity(tmp_path, monkeypatch, membership, files, cores):
    monkeypatch.setattr(cpu.os, "sched_getaffinity", lambda _: range(16), raising=False)
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu.usable_cores(tmp_path, tmp_path / "membership") == cores


@pytest.mark.parametrize(("seconds", "parts"), [(0.0001, 1), (0.005, 2), (0.05, 6), (5, 99)])
def test_a_job_has_parts_for_each_thread_and_none_is_long(monkeypatch, seconds, parts):
    monkeypatch.setattr(cpu.cpu, "estimate_seconds", lambda plan: seconds)
    monkeypatch.setattr(cpu.cpu, "most_parts", lambda plan: 99)
    assert cpu.count_parts(None, threads=2) == parts
