"""The devices that this machine has."""

import ctypes
import importlib.util
import sys

from numba import config

from poolserve.app.devices.base import Device
from poolserve.app.devices.cpu import CpuDevice
from poolserve.app.settings import Settings


def find_devices(settings: Settings) -> list[Device]:
    """The CPU comes first, so that it wins ties."""
    return [CpuDevice(settings), *_find_gpus(settings)]


def _find_gpus(settings: Settings) -> list[Device]:
    """numba-cuda is slow to import, so that waits until there is something for it to drive."""
    if not importlib.util.find_spec("numba_cuda") or not (config.ENABLE_CUDASIM or _has_driver()):
        return []
    from numba import cuda

    from poolserve.app.devices.cuda import CudaDevice

    return [CudaDevice(number, settings) for number in range(len(cuda.gpus) if cuda.is_available() else 0)]


def _has_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True
