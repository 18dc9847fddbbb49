# A Collector behind Uncut, for a backend that needs a vendor's exporter or for several backends.
# Start Uncut with --forward http://THIS-HOST:4317.
#
# Everything here is already archived, so sampling loses no evidence. Leave attributes as they are:
# a shortened ref no longer resolves.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 0.0.0.0:4317

processors:
  memory_limiter:
    check_interval: 1s
    limit_percentage: 80
    spike_limit_percentage: 20

exporters:
  # No batching, which would join requests that Uncut sized for the backend.
  otlp_grpc/backend:
    endpoint: ${env:BACKEND_ENDPOINT}
    # Uncut's outbox is the queue, and Uncut does the retrying.
    sending_queue: {enabled: false}
    retry_on_failure: {enabled: false}

service:
  pipelines:
    traces: {receivers: [otlp], processors: [memory_limiter], exporters: [otlp_grpc/backend]}
    logs: {receivers: [otlp], processors: [memory_limiter], exporters: [otlp_grpc/backend]}
    metrics: {receivers: [otlp], processors: [memory_limiter], exporters: [otlp_grpc/backend]}
