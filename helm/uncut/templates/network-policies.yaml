{{- $policy := .Values.networkPolicy }}
{{- range $name, $ports := dict "reader" (list 4380) "gateway" (list 4317 4318) "gc" list }}
{{- $role := get $.Values $name }}
{{- if and $policy.enabled $role.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "uncut.metadata" (list $ $name) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "uncut.selector" (list $ $name) | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  {{- if $ports }}
  ingress:
    - ports:
        {{- range $ports }}
        - port: {{ . }}
        {{- end }}
      from:
        - podSelector: {}
        {{- with $role.allowFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    {{- /* A rule without peers would admit everyone. */}}
    {{- with $policy.metricsFrom }}
    - ports:
        - port: 9464
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
  {{- end }}
  {{- with $policy.egress }}
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
