{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "uncut.metadata" (list . "metrics") | nindent 2 }}
    {{- with $monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "uncut.sidecar.podLabels" . | nindent 6 }}
  namespaceSelector:
    matchNames: {{ prepend $monitoring.podMonitor.namespaces .Release.Namespace | uniq | toJson }}
  podMetricsEndpoints:
    - port: uncut-metrics
      interval: {{ $monitoring.podMonitor.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: uncut}
{{- end }}
{{- if $monitoring.rules.enabled }}
{{- $all := (first (.Files.Get "files/alerts.yaml" | fromYaml).groups).rules }}
{{- $rules := list }}
{{- $unknown := $monitoring.rules.disabled }}
{{- range $rule := $all }}
{{- $unknown = without $unknown $rule.alert }}
{{- if eq $rule.alert "UncutHighPutRate" }}
{{- $_ := set $rule "expr" (replace "> 100" (printf "> %v" $monitoring.rules.putsPerSecond) $rule.expr) }}
{{- end }}
{{- with $monitoring.rules.runbookUrl }}
{{- $_ := set $rule.annotations "runbook_url" (printf "%s#%s" . (lower $rule.alert)) }}
{{- end }}
{{- if not (has $rule.alert $monitoring.rules.disabled) }}
{{- $rules = append $rules $rule }}
{{- end }}
{{- end }}
{{- with $unknown }}
{{- fail (printf "monitoring.rules.disabled: there is no alert named %s" (first .)) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "uncut.metadata" (list . "alerts") | nindent 2 }}
    {{- with $monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    - name: uncut
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "uncut.metadata" (list . "dashboard") | nindent 2 }}
    {{- with $monitoring.dashboard.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
data:
  uncut.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
