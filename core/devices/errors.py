"""Why a device did not run a job."""


class UnknownDevice(ValueError):
    """No device has the name that was asked for."""


class DeviceUnavailable(RuntimeError):
    """The device cannot take this job just now."""


class OutOfMemory(DeviceUnavailable):
    """The job does not fit in the device's memory. Other jobs still may."""


class DeviceFailure(DeviceUnavailable):
    """The device itself is broken: it is marked unhealthy and gets no more jobs."""


class QueueFull(DeviceUnavailable):
    """Too many jobs are waiting for the device."""
