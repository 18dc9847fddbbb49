# For deploy/compose.yaml.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: uncut
    static_configs:
      - targets: [uncut:9464]
        labels: {namespace: compose}
