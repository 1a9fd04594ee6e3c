"""Prometheus metrics. Every label comes from a fixed set, never from a client's text."""

import functools
import os

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest, multiprocess

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
_SECONDS = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30)


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        job = ("operator", "device")
        counter = functools.partial(Counter, namespace="poolserve", registry=self._registry)
        histogram = functools.partial(Histogram, namespace="poolserve", registry=self._registry, buckets=_SECONDS)
        self._requests = counter("requests", "Requests answered.", ("route", *job, "status"))
        self._received = counter("request_bytes", "Body bytes read.", job)
        self._sent = counter("response_bytes", "Body bytes sent.", job)
        self._duration = histogram("request_seconds", "Time from a request's headers to its reply's end.", ("route",))
        self._queue = histogram("queue_seconds", "Time that a job waited for a worker.", job)
        self._compute = histogram("compute_seconds", "Time from a job's start to its end.", job)
        # Looking a series up by its labels costs more than updating it.
        self._request_series = functools.cache(self._find_request_series)
        self._job_series = functools.cache(lambda *job: (self._queue.labels(*job), self._compute.labels(*job)))

    def _find_request_series(self, route: str, status: int, *job: str) -> tuple[Counter, Counter, Counter, Histogram]:
        requests = self._requests.labels(route, *job, status)
        return requests, self._received.labels(*job), self._sent.labels(*job), self._duration.labels(route)

    def record_request(
        self, route: str, operator: str, device: str, status: int, received: int, sent: int, seconds: float
    ) -> None:
        requests, bytes_in, bytes_out, duration = self._request_series(route, status, operator, device)
        requests.inc()
        bytes_in.inc(received)
        bytes_out.inc(sent)
        duration.observe(seconds)

    def record_job(self, operator: str, device: str, queued: float, computed: float) -> None:
        queue, compute = self._job_series(operator, device)
        queue.observe(queued)
        compute.observe(computed)

    def render(self) -> bytes:
        """Write the metrics in Prometheus's text format, summed over all workers."""
        if SHARED_FOLDER not in os.environ:
            return generate_latest(self._registry)
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)
