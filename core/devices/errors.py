"""Why a device did not run a job."""


class UnknownDevice(ValueError):
    pass


class DeviceUnavailable(RuntimeError):
    """The device cannot take this job just now."""


class OutOfMemory(DeviceUnavailable):
    """Only this job fails."""


class DeviceFailure(DeviceUnavailable):
    """The device itself is broken: it is marked unhealthy and gets no more jobs."""


class QueueFull(DeviceUnavailable):
    pass
