"""The CPU as a device."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

from poolserve.core.devices.base import Device, DeviceOptions
from poolserve.core.job import Job
from poolserve.kernels import cpu
from poolserve.kernels.plan import Plan

_INSTANT_SECONDS = 150e-6  # below this, waking a thread and being woken by it costs more than the job
_SPLIT_SECONDS = 500e-6  # the least that is worth splitting in two
_PART_SECONDS = 10e-3  # about the longest that a small job waits for a worker
_LONE_PART_SECONDS = 0.2  # about the longest that Ctrl-C or a progress bar waits
_MAX_PARTS = 1024
# The files with a cgroup's quota and its period. Only in version 1 does a membership name its controllers.
_VERSION_1_FILES = ("cpu.cfs_quota_us", "cpu.cfs_period_us")
_VERSION_2_FILES = ("cpu.max",)


def usable_cores(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """Return the cores that affinity allows, or fewer under the quota of this process's cgroup or of one above it."""
    cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    if not membership.exists():
        return cores
    return min([cores, *_cgroup_quotas(cgroups, membership)])


def _cgroup_quotas(cgroups: Path, membership: Path) -> Iterator[int]:
    """Yield, in whole cores, the quota of each cgroup that the process is in. 250 ms in every 100 ms counts as 3."""
    for line in membership.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        files = _VERSION_1_FILES if controllers else _VERSION_2_FILES
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            try:
                text = " ".join((cgroups / controllers / folder / name).read_text() for name in files)
                quota, period = map(int, text.split())
            except (OSError, ValueError):  # no such file, or no quota
                continue
            if quota > 0:
                yield math.ceil(quota / period)


def count_parts(plan: Plan, threads: int, part_seconds: float = _PART_SECONDS) -> int:
    """Return into how many parts to split a job, so that all threads are used and no part takes over `part_seconds`.

    With 2 threads and parts of 10 ms, a job of 0.1 ms has 1 part, one of 5 ms has 2, and one of 50 ms has 6.
    """
    seconds = cpu.estimate_seconds(plan)
    if seconds < _SPLIT_SECONDS:
        return 1
    if seconds < threads * part_seconds:
        wanted = min(threads, int(2 * seconds / _SPLIT_SECONDS))
    else:
        wanted = min(threads * math.ceil(seconds / threads / part_seconds), _MAX_PARTS)
    return min(wanted, cpu.most_parts(plan))


class CpuDevice(Device):
    kind = "cpu"
    runs_on_any_thread = True

    def __init__(self, options: DeviceOptions) -> None:
        threads = options.cpu_threads or max(usable_cores() // options.workers, 1)
        super().__init__("cpu", threads, options)

    def estimate_seconds(self, plan: Plan) -> float:
        return cpu.estimate_seconds(plan) / min(self.parts(plan), self.workers.count)

    def parts(self, plan: Plan) -> int:
        return count_parts(plan, self.workers.count)

    def parts_alone(self, plan: Plan, threads: int) -> int:
        return count_parts(plan, min(threads, self.workers.count), _LONE_PART_SECONDS)

    def scratch_bytes(self, plan: Plan) -> int:
        return cpu.scratch_bytes(plan)

    def is_instant(self, plan: Plan) -> bool:
        return cpu.estimate_seconds(plan) < _INSTANT_SECONDS and cpu.is_compiled(plan)

    def execute(self, job: Job, part: int, parts: int) -> None:
        cpu.fill(job.plan, *job.arrays, part, parts)

    def warm_up(self) -> None:
        cpu.warm_up(self.workers.count)

    def compile_the_rest(self) -> None:
        cpu.fill_cache_in_background()

    def is_compiled(self, plan: Plan) -> bool:
        return cpu.is_compiled(plan)

    def compile_for(self, plan: Plan) -> None:
        cpu.compile_for(plan)
