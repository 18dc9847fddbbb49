{{- if eq .Values.kind "Job" }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ quote .Release.Name }}
  namespace: {{ quote .Release.Namespace }}
spec:
  completions: {{ .Values.pods }}
  parallelism: {{ .Values.pods }}
  completionMode: Indexed
  # Running failed trials again until they pass would bias the evaluation.
  backoffLimitPerIndex: 0
  template:
    {{- include "agent.pod" . | nindent 4 }}
{{- end }}
