{{/* Each uncut.sidecar.* line is one that your own pod template needs. */}}
{{- define "agent.pod" -}}
{{- $uncut := .Subcharts.uncut -}}
{{- include "uncut.sidecar.checkPodCount" (list $uncut .Values.pods) -}}
metadata:
  labels:
    app.kubernetes.io/name: agent
    app.kubernetes.io/instance: {{ quote .Release.Name }}
    {{- include "uncut.sidecar.podLabels" $uncut | nindent 4 }}
spec:
  serviceAccountName: {{ include "uncut.sidecar.serviceAccountName" $uncut }}
  terminationGracePeriodSeconds: {{ include "uncut.sidecar.terminationGracePeriodSeconds" $uncut }}
  restartPolicy: {{ eq .Values.kind "Job" | ternary "Never" "Always" }}
  automountServiceAccountToken: false
  enableServiceLinks: false
  imagePullSecrets: {{ toJson $uncut.Values.imagePullSecrets }}
  # Its fsGroup lets the sidecar write to a persistent outbox.
  securityContext: {{ toJson $uncut.Values.podSecurityContext }}
  initContainers:
    {{- include "uncut.sidecar.container" $uncut | nindent 4 }}
  containers:
    - name: agent
      {{- if .Values.image }}
      image: {{ quote .Values.image }}
      command: {{ toJson .Values.command }}
      {{- else }}
      image: {{ include "uncut.image" $uncut | quote }}
      command: [python, -c, {{ .Files.Get "files/agent.py" | quote }}{{ if ne .Values.kind "Job" }}, --repeat{{ end }}]
      {{- end }}
      env:
        - name: OTEL_SERVICE_NAME
          value: {{ quote .Release.Name }}
        {{- include "uncut.sidecar.agentEnv" $uncut | nindent 8 }}
        {{- with .Values.env }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      resources:
        requests: {cpu: 100m, memory: 128Mi}
  volumes:
    {{- include "uncut.sidecar.volumes" $uncut | nindent 4 }}
{{- end -}}
