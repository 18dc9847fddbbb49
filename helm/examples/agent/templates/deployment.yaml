{{- if eq .Values.kind "Deployment" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ quote .Release.Name }}
  namespace: {{ quote .Release.Namespace }}
spec:
  replicas: {{ .Values.pods }}
  {{- $outbox := .Values.uncut.sidecar.outbox }}
  {{- if or $outbox.persistent $outbox.existingClaim }}
  # The new pod cannot have the outbox until the old one has let go of it.
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels:
      app.kubernetes.io/name: agent
      app.kubernetes.io/instance: {{ quote .Release.Name }}
  template:
    {{- include "agent.pod" . | nindent 4 }}
{{- else if ne .Values.kind "Job" }}
{{- fail "kind must be Deployment or Job" }}
{{- end }}
