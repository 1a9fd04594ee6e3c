"""The devices that this machine has."""

from poolserve.app.devices.base import Device
from poolserve.app.devices.cpu import CpuDevice
from poolserve.app.settings import Settings


def find_devices(settings: Settings) -> list[Device]:
    """The CPU comes first, so that it wins ties."""
    return [CpuDevice(settings)]
