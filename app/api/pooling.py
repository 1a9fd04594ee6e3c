"""Computes a request's pooling call, whichever API it came through."""

import numpy as np

from poolserve.app.api.requests import PoolRequest
from poolserve.app.http.exchange import Exchange, offload_if_large
from poolserve.app.http.memory.buffers import resident_size
from poolserve.core.call import Call, Signature
from poolserve.core.devices.base import Device
from poolserve.core.devices.discovery import pick_device
from poolserve.core.job import Job, slots_needed
from poolserve.kernels.dtypes import DType, name_of
from poolserve.kernels.plan import Array, Plan, Shape

_BRIEF_SECONDS = 1  # such a job is finished even for a client that has closed its sending side
_UNCOUNTED_SCRATCH = 1 << 20  # for each kernel thread


def admit(exchange: Exchange, request: PoolRequest, shape: Shape, dtype: DType) -> tuple[Signature, Device]:
    """Check a call against the rules and the limits, and pick its device. It needs no data, so call it first."""
    service = exchange.service
    pooled_dtype = request.cast or name_of(dtype)
    signature = service.admit(exchange.operator, request.params, shape, pooled_dtype, request.strict, request.backward)
    return signature, pick_device(service.devices, request.device, signature.plan)


async def prepare(exchange: Exchange, request: PoolRequest) -> tuple[Call, Device]:
    """Return the call and the device to `run` it on. The request's own tensors may be overwritten."""
    x = request.tensors["input"]
    signature, device = admit(exchange, request, x.shape, x.dtype)
    tensors = {name: await _in_native_order(array) for name, array in request.tensors.items()}
    return Call(signature, tensors, "cast" in request.options), device


async def run(exchange: Exchange, call: Call, device: Device) -> Job:
    """Compute a call in memory that the request's lease counts, and return the finished job."""
    plan = call.plan
    await exchange.lease.reserve(sum(resident_size(slot.nbytes) for slot in slots_needed(call)))
    job = Job(call, exchange.lease.buffers.take_array)
    if job.conversions:
        await offload_if_large(job.converted_bytes, job.convert)
    exchange.device = device.name
    if plan.output_size and device.is_instant(plan):
        exchange.timings = device.run_now(job)
    elif plan.output_size:
        threads = await _reserve_scratch(exchange, device, plan)
        is_brief = device.is_brief(plan, _BRIEF_SECONDS)
        exchange.timings = await exchange.unless_gone(device.run(job, threads), is_brief)
    return job


async def _in_native_order(array: Array) -> Array:
    """Return the array in this machine's byte order, if its bytes can be swapped where they lie."""
    if array.dtype.isnative or not (array.flags.c_contiguous and array.flags.writeable):
        return array
    swapped: Array = await offload_if_large(array.nbytes, np.ndarray.byteswap, array, True)
    return swapped.view(array.dtype.newbyteorder())


async def _reserve_scratch(exchange: Exchange, device: Device, plan: Plan) -> int:
    """Reserve the kernels' scratch memory, and return how many threads may work on the job at once."""
    per_thread = device.scratch_bytes(plan)
    if per_thread <= _UNCOUNTED_SCRATCH:
        return device.workers.count
    affordable = max(exchange.service.budget.limit // 3 // per_thread, 1)
    threads = min(device.workers.count, device.parts(plan), affordable)
    await exchange.lease.reserve(threads * per_thread)
    return threads
