"""What a call raises when the service does not give a result and no rule is broken."""


class ServiceError(Exception):
    """The service refused a call or failed. `status` is the reply's HTTP status, or None if no reply came."""

    def __init__(self, detail: str, status: int | None = None) -> None:
        super().__init__(detail)
        self.status = status


class Unavailable(ServiceError):
    """The service could not be reached, or stayed busy, through every retry."""


class TooLarge(ServiceError):
    """The request is over a limit. The service would take about `share` of it, which is 0 if no split can help."""

    def __init__(self, detail: str, status: int | None = 413, share: float = 0.5) -> None:
        super().__init__(detail, status)
        self.share = share
