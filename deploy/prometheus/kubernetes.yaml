# What the chart's PodMonitor does, for a Prometheus without the Operator.
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: uncut
    scrape_interval: 15s
    kubernetes_sd_configs:
      - role: pod
        selectors:
          - role: pod
            label: uncut-metrics=true
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_container_port_name]
        regex: uncut-metrics
        action: keep
      # A finished Job is not an outage.
      - source_labels: [__meta_kubernetes_pod_phase]
        regex: Succeeded|Failed
        action: drop
      - source_labels: [__meta_kubernetes_namespace]
        target_label: namespace
      - source_labels: [__meta_kubernetes_pod_name]
        target_label: pod
