{{- range $name := list "sidecar" "reader" "gateway" "gc" }}
{{- $role := get $.Values $name }}
{{- if and $role.serviceAccount.create (or $role.enabled (eq $name "sidecar")) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "uncut.serviceAccountName" (list $ $name) | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "uncut.labels" (list $ $name) | nindent 4 }}
  {{- with $role.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
{{- end }}
