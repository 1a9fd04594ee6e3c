"""The devices that this machine has, and which of them gets a job."""

import ctypes
import importlib.util
import sys
from collections.abc import Iterable, Mapping

from numba import config

from poolserve.core.devices.base import Device, DeviceOptions
from poolserve.core.devices.cpu import CpuDevice
from poolserve.core.devices.errors import DeviceUnavailable, UnknownDevice
from poolserve.kernels.plan import Plan


def find_devices(options: DeviceOptions) -> list[Device]:
    """Return all devices. The CPU comes first, so that it wins ties."""
    return [CpuDevice(options), *_find_gpus(options)]


def start_one(name: str) -> Device:
    """Start a device for a program that calls directly. `auto` is the CPU, as starting a GPU outlasts most jobs."""
    if name in ("auto", "cpu"):
        return CpuDevice(DeviceOptions())
    gpus = {gpu.name: gpu for gpu in _find_gpus(DeviceOptions())}
    if name not in gpus:
        raise _unknown(name, ["cpu", *gpus])
    gpus[name].warm_up()
    return gpus[name]


def pick_device(devices: Mapping[str, Device], name: str, plan: Plan) -> Device:
    """Return the device of this name or, for `auto`, the real and healthy one that should finish the job first."""
    if name == "auto":
        usable = [device for device in devices.values() if device.healthy and not device.simulated]
        if len(usable) > 1:
            return min(usable, key=lambda device: device.estimate_seconds(plan))
        name = usable[0].name if usable else "cpu"
    if name not in devices:
        raise _unknown(name, devices)
    if not devices[name].healthy:
        raise DeviceUnavailable(f"{name} has failed and takes no more jobs")
    return devices[name]


def _unknown(name: str, known: Iterable[str]) -> UnknownDevice:
    return UnknownDevice(f"there is no device {name[:40]!r}; choose from auto, {', '.join(known)}")


def _find_gpus(options: DeviceOptions) -> list[Device]:
    """Return a device for each GPU. numba-cuda is slow to import, so it is not imported without a driver."""
    if not importlib.util.find_spec("numba_cuda"):
        return []
    if not config.ENABLE_CUDASIM and not _has_driver():
        return []
    from numba import cuda

    from poolserve.core.devices.cuda import CudaDevice

    if not cuda.is_available():
        return []
    return [CudaDevice(number, options) for number in range(len(cuda.gpus))]


def _has_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True
