# Uncut with an S3 server, Jaeger, Prometheus and Grafana, for one machine. See docs/deploy.md.
name: uncut

x-s3-keys: &s3-keys
  # The S3 server has no published port, so only these containers can use them.
  AWS_ACCESS_KEY_ID: compose
  AWS_SECRET_ACCESS_KEY: compose-only

services:
  uncut:
    build: ..
    environment:
      <<: *s3-keys
      AWS_ENDPOINT_URL: http://s3:8333
      AWS_DEFAULT_REGION: us-east-1
      UNCUT_TOKEN: ${UNCUT_TOKEN:?set it to a secret of your choice, to sign in with}
      # SeaweedFS makes the bucket at its administrator's first write.
      UNCUT_STORE: s3://uncut
      UNCUT_OTLP_GRPC: 0.0.0.0:4317
      UNCUT_OTLP_HTTP: 0.0.0.0:4318
      # Safe only because the ports below are published on loopback.
      UNCUT_ALLOW_ANONYMOUS_INGEST: "true"
      UNCUT_FORWARD: http://jaeger:4317
      UNCUT_PROFILE: jaeger
      UNCUT_PUBLIC_URL: http://localhost:4380
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
      - 127.0.0.1:4380:4380
    volumes:
      - outbox:/var/lib/uncut
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    stop_grace_period: 30s
    depends_on:
      s3: {condition: service_healthy}
      jaeger: {condition: service_started}

  s3:
    image: chrislusf/seaweedfs:4.18
    command:
      - server
      - -s3
      # Only the S3 port checks keys, so the others stay on loopback.
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
      - -master.telemetry=false
      - -master.volumePreallocate=false
      - -master.volumeSizeLimitMB=256
      - -volume.max=0
    environment: *s3-keys
    volumes:
      - store:/data
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 2s
      retries: 60

  jaeger:
    image: jaegertracing/jaeger:2.17.0
    ports:
      - 127.0.0.1:16686:16686

  prometheus:
    image: prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../helm/uncut/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro

  grafana:
    image: grafana/grafana:12.1.1
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/uncut.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/uncut.yaml:ro
      - ./grafana/providers.yaml:/etc/grafana/provisioning/dashboards/uncut.yaml:ro
      - ../helm/uncut/files/dashboard.json:/etc/grafana/dashboards/uncut.json:ro

volumes:
  outbox:
  store:
