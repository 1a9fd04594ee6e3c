"""Pooling in this process, on the service's own devices. Only the variant that the job needs is compiled."""

import math
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor

import numpy as np

from poolserve.app.cli.terminal import Status, Stop
from poolserve.app.devices import base
from poolserve.app.devices.cpu import CpuDevice
from poolserve.app.devices.discovery import find_devices
from poolserve.app.problems import Problem
from poolserve.app.settings import Settings
from poolserve.client.job import Job
from poolserve.kernels.plan import Array
from poolserve.schemas.tensors import elements
from poolserve.schemas.tensors.reorder import in_c_order

_COPY_BYTES = 8 << 20


def compute(job: Job, progress: Callable[[float], object]) -> list[Array]:
    device, results = _find_device(job.device), job.results()
    if not job.plan.output_size:
        return results
    threads = ThreadPoolExecutor(device.workers.count)
    try:
        compiled = threads.submit(device.compile_for, job.plan)
        x = _as_kernel_input(job, job.x, job.plan.dtype, threads)
        indices = results[1] if len(results) > 1 else None
        if job.positions is not None:
            indices = _as_kernel_input(job, job.positions, np.dtype(np.int64), threads)
        compiled.result()
        work, parts = base.Job(job.plan, x, results[0], indices), device.parts(job.plan)
        for done, _ in enumerate(threads.map(lambda part: device.execute(work, part, parts), range(parts)), 1):
            progress(done / parts)
    except Problem as error:
        raise Stop(error.detail) from None
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        device.close()
    return results


def _find_device(name: str) -> base.Device:
    """`auto` is the CPU, since starting a GPU takes longer than most single jobs."""
    settings = Settings.model_construct(max_work_seconds=math.inf)
    if name in ("auto", "cpu"):
        return CpuDevice(settings)
    devices = {device.name: device for device in find_devices(settings)}
    if name not in devices:
        raise Stop(f"there is no device {name!r}; choose from auto, {', '.join(devices)}", Status.INVALID)
    devices[name].warm_up()
    return devices[name]


def _as_kernel_input(job: Job, array: Array, dtype: elements.DType, threads: Executor) -> Array:
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    copy = np.empty(array.shape, dtype)
    boxes = job.boxes(math.ceil(job.planes * _COPY_BYTES / array.nbytes))
    list(threads.map(lambda box: elements.cast(in_c_order(array[box]), dtype, copy[box]), boxes))
    return copy
