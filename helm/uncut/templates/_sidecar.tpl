{{/*
The templates that add Uncut to a pod of your own chart. Each takes this chart's scope, which a
parent chart has as .Subcharts.uncut. helm/examples shows where each goes.
*/}}

{{/* The first of initContainers: it then starts before the agent, and stops after it. */}}
{{- define "uncut.sidecar.container" -}}
{{- $this := list . "sidecar" -}}
{{- $ports := .Values.sidecar.ports -}}
- name: uncut
  restartPolicy: Always
  args:
    {{- include "uncut.writerArguments" $this | nindent 4 }}
    - --otlp-grpc=127.0.0.1:{{ $ports.grpc }}
    - --otlp-http=127.0.0.1:{{ $ports.http }}
    - --metrics={{ .Values.listenHost }}:{{ $ports.metrics }}
  ports:
    - {name: uncut-metrics, containerPort: {{ $ports.metrics }}}
  {{- include "uncut.container" $this | nindent 2 }}
  {{- include "uncut.probes" . | nindent 2 }}
  {{- include "uncut.volumeMounts" $this | nindent 2 }}
{{- end -}}

{{- define "uncut.sidecar.volumes" -}}
{{- $outbox := .Values.sidecar.outbox -}}
- name: uncut-data
  {{- if or $outbox.persistent $outbox.existingClaim }}
  persistentVolumeClaim:
    claimName: {{ $outbox.existingClaim | default (include "uncut.name" (list . "sidecar")) | quote }}
  {{- else }}
  emptyDir:
    sizeLimit: {{ $outbox.volumeSize }}
  {{- end }}
{{ include "uncut.volumes" (list . "sidecar") }}
{{- end -}}

{{- define "uncut.sidecar.agentEnv" -}}
{{- $sidecar := .Values.sidecar -}}
{{- $isGrpc := eq (toString $sidecar.agentEnv.OTEL_EXPORTER_OTLP_PROTOCOL) "grpc" -}}
- name: OTEL_EXPORTER_OTLP_ENDPOINT
  value: http://127.0.0.1:{{ ternary $sidecar.ports.grpc $sidecar.ports.http $isGrpc }}
{{- range $name, $value := $sidecar.agentEnv }}
{{- if not (kindIs "invalid" $value) }}
- name: {{ quote $name }}
  value: {{ include "uncut.text" $value | quote }}
{{- end }}
{{- end }}
{{- end -}}

{{/* What the PodMonitor selects. */}}
{{- define "uncut.sidecar.podLabels" -}}
uncut-metrics: "true"
{{- end -}}

{{- define "uncut.sidecar.serviceAccountName" -}}
{{ include "uncut.serviceAccountName" (list . "sidecar") | quote }}
{{- end -}}

{{/* The drain, after the 30 seconds that Kubernetes gives an agent by default. */}}
{{- define "uncut.sidecar.terminationGracePeriodSeconds" -}}
{{ add 35 .Values.sidecar.drainSeconds }}
{{- end -}}

{{/* Takes the scope and how many pods run at once, as a list. Renders nothing. */}}
{{- define "uncut.sidecar.checkPodCount" -}}
{{- $outbox := (first .).Values.sidecar.outbox -}}
{{- if and (or $outbox.persistent $outbox.existingClaim) (gt (int (last .)) 1) -}}
{{- fail "a persistent outbox serves one pod at a time: run one pod, or send to the gateway" -}}
{{- end -}}
{{- end -}}
