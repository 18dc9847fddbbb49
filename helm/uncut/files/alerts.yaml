# Each alert has an entry in docs/runbook.md. UncutDown expects the scrape job to be named uncut.
groups:
  - name: uncut
    rules:
      - alert: UncutDown
        expr: up{job="uncut"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes, so its senders may be losing data."
          runbook: docs/runbook.md#uncutdown

      - alert: UncutSendersRefused
        # A sidecar may refuse before its first scrape, which increase() alone would never see.
        expr: |
          sum by (namespace, result) (
            increase(uncut_requests_total{result!="accepted"}[10m]) > 0
            or (uncut_requests_total{result!="accepted"} > 0 unless uncut_requests_total offset 10m)
          )
        labels: {severity: warning}
        annotations:
          summary: "OTLP requests were refused as {{ $labels.result }}. Senders drop what they cannot deliver."
          runbook: docs/runbook.md#uncutsendersrefused

      - alert: UncutUploadsStalled
        expr: uncut_tenant_upload_age_seconds > 120
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} holds the only copy of acknowledged data of tenant {{ $labels.tenant }}, and cannot upload it."
          runbook: docs/runbook.md#uncutuploadsstalled

      - alert: UncutOutboxFilling
        expr: sum without (queue) (uncut_outbox_bytes) / uncut_outbox_limit_bytes > 0.75
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The outbox of {{ $labels.instance }} is {{ $value | humanizePercentage }} full."
          runbook: docs/runbook.md#uncutoutboxfilling

      - alert: UncutOutboxDamaged
        # Damage is often found at start-up, before the first scrape.
        expr: |
          sum by (namespace, instance) (
            increase(uncut_outbox_damaged_total[1h]) > 0
            or (uncut_outbox_damaged_total > 0 unless uncut_outbox_damaged_total offset 1h)
            or increase(uncut_outbox_rebuilds_total[1h]) > 0
            or (uncut_outbox_rebuilds_total > 0 unless uncut_outbox_rebuilds_total offset 1h)
          )
        labels: {severity: critical}
        annotations:
          summary: "The outbox of {{ $labels.instance }} was damaged on disk. Its log names what was lost."
          runbook: docs/runbook.md#uncutoutboxdamaged

      - alert: UncutStoreDeniesWrites
        expr: sum by (namespace) (increase(uncut_store_calls_total{operation="put", result="denied"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: The bucket refuses Uncut's writes. Fix the permissions.
          runbook: docs/runbook.md#uncutstoredenieswrites

      - alert: UncutHighPutRate
        expr: sum(rate(uncut_store_calls_total{operation="put"}[10m])) > 100
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Uncut makes {{ $value | humanize }} PUTs a second, and S3 bills each one."
          runbook: docs/runbook.md#uncuthighputrate

      - alert: UncutForwardingStalled
        # Nothing is forwarded before it is stored, so stalled uploads explain this.
        expr: |
          uncut_outbox_oldest_age_seconds{queue="forward"} > 600
          unless ignoring (queue) uncut_outbox_oldest_age_seconds{queue="upload"} > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The backend is behind {{ $labels.instance }}. The archive is not affected."
          runbook: docs/runbook.md#uncutforwardingstalled

      - alert: UncutBackendUnauthorized
        expr: sum by (namespace) (increase(uncut_forward_requests_total{result="unauthorized"}[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The backend refuses Uncut's credential.
          runbook: docs/runbook.md#uncutbackendunauthorized

      - alert: UncutBackendRejects
        # Many trace backends take no logs or metrics at all, and that is no news.
        expr: |
          sum by (namespace, signal) (increase(uncut_records_total{result="rejected"}[15m])) > 0
          unless sum by (namespace, signal) (uncut_records_total{result="forwarded", signal!="traces"}) == 0
        labels: {severity: warning}
        annotations:
          summary: "The backend rejected {{ $labels.signal }} for good."
          runbook: docs/runbook.md#uncutbackendrejects

      - alert: UncutRecordsShed
        expr: sum by (namespace) (increase(uncut_records_total{result="shed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Records gave way in a full outbox before they were forwarded. Resend them.
          runbook: docs/runbook.md#uncutrecordsshed

      - alert: UncutFetchDeniedByStore
        expr: sum by (namespace) (increase(uncut_artifact_fetch_total{outcome="denied", reason="store_policy"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: The bucket refuses the reader. Fix its permissions; retention is not the cause.
          runbook: docs/runbook.md#uncutfetchdeniedbystore

      - alert: UncutFetchDenied
        expr: sum by (namespace, reason) (increase(uncut_artifact_fetch_total{outcome="denied", reason!="store_policy"}[15m])) > 10
        labels: {severity: warning}
        annotations:
          summary: "Callers are denied artifacts ({{ $labels.reason }}). Check their tokens."
          runbook: docs/runbook.md#uncutfetchdenied

      - alert: UncutFetchExpired
        expr: sum by (namespace) (increase(uncut_artifact_fetch_total{outcome="expired", reason="retention"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: People ask for artifacts that have expired. Review the retention; permissions are not the cause.
          runbook: docs/runbook.md#uncutfetchexpired

      - alert: UncutBucketLifecycleDeletes
        expr: sum by (namespace) (increase(uncut_artifact_fetch_total{outcome="expired", reason="bucket_lifecycle"}[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: A bucket lifecycle rule deleted artifacts that were within their retention.
          runbook: docs/runbook.md#uncutbucketlifecycledeletes

      - alert: UncutArtifactMissing
        expr: sum by (namespace) (increase(uncut_artifact_fetch_total{outcome="missing"}[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: An artifact that should exist is not in the store.
          runbook: docs/runbook.md#uncutartifactmissing

      - alert: UncutArtifactCorrupt
        expr: sum by (namespace) (increase(uncut_artifact_fetch_total{outcome="corrupt"}[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: Stored bytes failed verification.
          runbook: docs/runbook.md#uncutartifactcorrupt

      - alert: UncutFetchUnavailable
        expr: sum by (namespace, reason) (increase(uncut_artifact_fetch_total{outcome="unavailable"}[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The reader cannot get artifacts now ({{ $labels.reason }})."
          runbook: docs/runbook.md#uncutfetchunavailable
