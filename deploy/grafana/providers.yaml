apiVersion: 1
providers:
  - name: uncut
    type: file
    options:
      path: /etc/grafana/dashboards
