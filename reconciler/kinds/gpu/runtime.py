from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from prometheus_client.core import GaugeMetricFamily, Metric

from reconciler.kinds.runtime import Runtime


class QueueMetrics(Runtime):
    def metrics(self, rows: Sequence[Mapping[str, Any]]) -> Iterable[Metric]:
        devices = GaugeMetricFamily("reconciler_gpu_devices", "A pool's devices.", labels=["pool", "state"])
        queue = GaugeMetricFamily("reconciler_gpu_queue_length", "Compositions that wait.", labels=["pool"])
        for row in rows:
            if row["kind"] == "GPUPool" and (details := row["details"]):
                queue.add_metric([row["name"]], sum(bool(each["place"]) for each in details["queue"]))
                for state in ("granted", "detaching", "free"):
                    devices.add_metric([row["name"], state], details[state])
        return devices, queue


RUNTIME = QueueMetrics
