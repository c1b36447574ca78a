"""What Prometheus reads. No label holds anything that a client chose."""

from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    def __init__(self) -> None:
        self.registry = held = CollectorRegistry()
        ProcessCollector(registry=held)
        seconds = Histogram(
            "concord_request_seconds", "Time to answer", ["route", "status"], registry=held
        )
        samples = Counter(
            "concord_samples", "Samples scored and recorded", ["signature", "call"], registry=held
        )
        self.seconds, self.samples = cache(seconds.labels), cache(samples.labels)
        self.queue = Gauge("concord_queue", "Requests in hand", registry=held)
        self.group = Histogram(
            "concord_group_requests",
            "Scoring requests in one commit",
            buckets=[1, 2, 4, 8, 16, 32, 64, 128],
            registry=held,
        )
