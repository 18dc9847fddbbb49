"""The outbox's sizes and ages, as metrics."""

from uncut.clock import now_ms
from uncut.ingest.outbox.queues import Outbox
from uncut.ingest.outbox.rows import UPLOAD
from uncut.metrics import Metrics


def refresh(outbox: Outbox, metrics: Metrics, default_tenant: str) -> None:
    """Call it before each scrape."""
    ages = {lane: max(now_ms() - ms, 0) / 1000 for lane, ms in outbox.oldest_ms().items()}
    for queue, size in outbox.room.by_queue.items():
        in_queue = [age for (kind, _), age in ages.items() if (kind == UPLOAD) == (queue == UPLOAD)]
        metrics.outbox_bytes.labels(queue).set(size)
        metrics.outbox_age.labels(queue).set(max(in_queue, default=0))
    sizes = outbox.room.by_tenant[UPLOAD].copy()
    for tenant in {default_tenant, *sizes}:
        metrics.tenant_bytes.labels(tenant).set(sizes[tenant])
        metrics.tenant_age.labels(tenant).set(ages.get((UPLOAD, tenant), 0))
        metrics.upload_failures.labels(tenant)
