{{- $this := list . "gateway" }}
{{- $gateway := .Values.gateway }}
{{- if $gateway.enabled }}
{{- if not (or $gateway.tokensSecret $gateway.allowAnonymous) }}
{{- fail "a gateway must know its senders: set gateway.tokensSecret, or gateway.allowAnonymous" }}
{{- end }}
{{- if and $gateway.clientCaSecret (not $gateway.tlsSecret) }}
{{- fail "gateway.clientCaSecret needs gateway.tlsSecret" }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "uncut.metadata" $this | nindent 2 }}
spec:
  {{- if not $gateway.autoscaling.enabled }}
  replicas: {{ $gateway.replicas }}
  {{- end }}
  serviceName: {{ include "uncut.name" $this }}-pods
  podManagementPolicy: Parallel
  # A replica that was removed before it drained sends the rest when it returns.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain, whenScaled: Retain}
  selector:
    matchLabels:
      {{- include "uncut.selector" $this | nindent 6 }}
  template:
    {{- include "uncut.pod" $this | nindent 4 }}
      terminationGracePeriodSeconds: {{ add 20 $gateway.drainSeconds }}
      containers:
        - name: uncut
          args:
            {{- include "uncut.writerArguments" $this | nindent 12 }}
            - --otlp-grpc={{ .Values.listenHost }}:4317
            - --otlp-http={{ .Values.listenHost }}:4318
            - --metrics={{ .Values.listenHost }}:9464
            {{- if $gateway.tokensSecret }}
            - --tokens-file=/etc/uncut/tokens/tokens.jsonl
            {{- end }}
            {{- if $gateway.allowAnonymous }}
            - --allow-anonymous-ingest
            {{- end }}
            {{- if $gateway.clientCaSecret }}
            - --tls-client-ca=/etc/uncut/client-ca/ca.crt
            {{- end }}
          ports:
            - {name: otlp-grpc, containerPort: 4317}
            - {name: otlp-http, containerPort: 4318}
            - {name: uncut-metrics, containerPort: 9464}
          # Requests keep coming until DNS and the Collectors have dropped this pod.
          lifecycle:
            preStop:
              exec: {command: [sleep, "15"]}
          {{- include "uncut.container" $this | nindent 10 }}
          {{- include "uncut.probes" . | nindent 10 }}
          {{- include "uncut.volumeMounts" $this | nindent 10 }}
      volumes:
        {{- include "uncut.volumes" $this | nindent 8 }}
  volumeClaimTemplates:
    - metadata:
        name: uncut-data
      spec:
        {{- include "uncut.claimSpec" $gateway.outbox | nindent 8 }}
{{- /* SDKs send to the first Service. A Collector finds each replica through the second. */}}
{{- range $suffix := list "" "-pods" }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "uncut.name" $this }}{{ $suffix }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "uncut.labels" $this | nindent 4 }}
spec:
  {{- if $suffix }}
  clusterIP: None
  {{- end }}
  selector:
    {{- include "uncut.selector" $this | nindent 4 }}
  ports:
    - {name: otlp-grpc, port: 4317, targetPort: otlp-grpc}
    - {name: otlp-http, port: 4318, targetPort: otlp-http}
{{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "uncut.metadata" $this | nindent 2 }}
spec:
  maxUnavailable: {{ $gateway.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "uncut.selector" $this | nindent 6 }}
{{- with $gateway.autoscaling }}
{{- if .enabled }}
{{- if gt (int .minReplicas) (int .maxReplicas) }}
{{- fail "gateway.autoscaling.minReplicas is above its maxReplicas" }}
{{- end }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "uncut.metadata" $this | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: StatefulSet
    name: {{ include "uncut.name" $this }}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ .cpuPercent }}}
  behavior:
    # Each change of size moves traces between replicas, and a moved trace is deduplicated anew.
    scaleDown:
      stabilizationWindowSeconds: 1800
      policies:
        - {type: Pods, value: 1, periodSeconds: 600}
{{- end }}
{{- end }}
{{- end }}
