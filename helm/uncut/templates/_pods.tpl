{{/*
What all roles share. A template that takes a list takes the chart's scope and then the role:
sidecar, reader, gateway or gc.
*/}}

{{/* A StatefulSet's or CronJob's name may have 52 characters, and "-gateway" takes 8. */}}
{{- define "uncut.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-uncut" .Release.Name) (contains "uncut" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 44 | trimSuffix "-" -}}
{{- end -}}

{{- define "uncut.name" -}}
{{ include "uncut.fullname" (first .) }}-{{ last . }}
{{- end -}}

{{- define "uncut.selector" -}}
app.kubernetes.io/name: uncut
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "uncut.labels" -}}
{{ include "uncut.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{- define "uncut.metadata" -}}
name: {{ include "uncut.name" . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "uncut.labels" . | nindent 2 }}
{{- end -}}

{{- define "uncut.image" -}}
{{- $image := .Values.image -}}
{{- if $image.digest -}}
{{ $image.repository }}@{{ $image.digest }}
{{- else -}}
{{ $image.repository }}:{{ $image.tag | default .Chart.AppVersion }}
{{- end -}}
{{- end -}}

{{/* Helm reads numbers as floats, and would print a million as 1e+06. */}}
{{- define "uncut.text" -}}
{{ if kindIs "float64" . }}{{ int64 . }}{{ else }}{{ . }}{{ end }}
{{- end -}}

{{- define "uncut.serviceAccountName" -}}
{{- $account := (get (first .).Values (last .)).serviceAccount -}}
{{ $account.name | default (ternary (include "uncut.name" .) "default" $account.create) }}
{{- end -}}

{{/* A container's image, rights and environment. */}}
{{- define "uncut.container" -}}
{{- $values := (first .).Values -}}
{{- $role := get $values (last .) -}}
image: {{ include "uncut.image" (first .) | quote }}
imagePullPolicy: {{ $values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  {{- toYaml $values.securityContext | nindent 2 }}
resources:
  {{- toYaml $role.resources | nindent 2 }}
{{- with $role.credentialsSecret }}
envFrom:
  - secretRef:
      name: {{ quote . }}
{{- end }}
env:
  - name: UNCUT_STORE
    value: {{ required "set store to s3://bucket/prefix" $values.store | quote }}
  - name: UNCUT_DATA_DIR
    value: /var/lib/uncut
  {{- $s3 := $values.s3 }}
  {{- range $name, $value := dict "AWS_DEFAULT_REGION" $s3.region "AWS_ENDPOINT_URL_S3" $s3.endpoint "UNCUT_SSE_KMS_KEY_ID" $s3.kmsKeyId }}
  {{- if $value }}
  - name: {{ $name }}
    value: {{ quote $value }}
  {{- end }}
  {{- end }}
  {{- if and $values.forward.headersSecret (has (last .) (list "sidecar" "gateway")) }}
  - name: UNCUT_FORWARD_HEADERS
    valueFrom:
      secretKeyRef: {name: {{ quote $values.forward.headersSecret }}, key: headers}
  {{- end }}
  {{- with $role.adminTokenSecret }}
  - name: UNCUT_TOKEN
    valueFrom:
      secretKeyRef: {name: {{ quote . }}, key: token}
  {{- end }}
  {{- with $role.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}

{{/* The metadata of a pod that this chart runs, and the start of its spec. */}}
{{- define "uncut.pod" -}}
{{- $values := (first .).Values -}}
{{- $role := get $values (last .) -}}
metadata:
  labels:
    {{- include "uncut.labels" . | nindent 4 }}
    {{- if ne (last .) "gc" }}
    {{- include "uncut.sidecar.podLabels" (first .) | nindent 4 }}
    {{- end }}
    {{- with $role.podLabels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- with $role.podAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  serviceAccountName: {{ include "uncut.serviceAccountName" . | quote }}
  automountServiceAccountToken: false
  {{- /* A Service named uncut-... would otherwise fill the environment with UNCUT_* variables. */}}
  enableServiceLinks: false
  securityContext:
    {{- toYaml $values.podSecurityContext | nindent 4 }}
  {{- range $key, $value := merge (pick $role "nodeSelector" "tolerations" "affinity") (pick $values "imagePullSecrets") }}
  {{- if $value }}
  {{ $key }}:
    {{- toYaml $value | nindent 4 }}
  {{- end }}
  {{- end }}
  {{- if ne (last .) "gc" }}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          {{- include "uncut.selector" . | nindent 10 }}
  {{- end }}
{{- end -}}

{{/*
The kubelet calls the pod's address, which only the metrics listener is sure to have. A sidecar
that is not ready takes its pod out of service, so a busy one gets a minute to answer.
*/}}
{{- define "uncut.probes" -}}
startupProbe:
  httpGet: {path: /readyz, port: uncut-metrics}
  periodSeconds: 1
  failureThreshold: 120
readinessProbe:
  httpGet: {path: /readyz, port: uncut-metrics}
  timeoutSeconds: 5
  failureThreshold: 6
livenessProbe:
  httpGet: {path: /healthz, port: uncut-metrics}
  timeoutSeconds: 5
  failureThreshold: 12
{{- end -}}

{{/* The Secrets that a role reads as files, by their folder under /etc/uncut. */}}
{{- define "uncut.secretFolders" -}}
{{- $values := (first .).Values -}}
{{- $role := get $values (last .) -}}
{{- $folders := dict "tls" $role.tlsSecret "client-ca" $role.clientCaSecret "tokens" $role.tokensSecret -}}
{{- if has (last .) (list "sidecar" "gateway") -}}
{{- $_ := set $folders "forward-ca" $values.forward.caSecret -}}
{{- $_ := set $folders "forward-cert" $values.forward.clientCertSecret -}}
{{- end -}}
{{- range $folder, $secret := $folders }}
{{- if $secret }}
{{ $folder }}: {{ quote $secret }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "uncut.volumeMounts" -}}
volumeMounts:
  - {name: uncut-data, mountPath: /var/lib/uncut}
  - {name: uncut-tmp, mountPath: /tmp}
  {{- range $folder, $_ := include "uncut.secretFolders" . | fromYaml }}
  - {name: uncut-{{ $folder }}, mountPath: /etc/uncut/{{ $folder }}, readOnly: true}
  {{- end }}
{{- end -}}

{{/* All but uncut-data, which differs by role. */}}
{{- define "uncut.volumes" -}}
- name: uncut-tmp
  emptyDir: {}
{{- range $folder, $secret := include "uncut.secretFolders" . | fromYaml }}
- name: uncut-{{ $folder }}
  secret:
    secretName: {{ quote $secret }}
{{- end }}
{{- end -}}

{{- define "uncut.claimSpec" -}}
accessModes: [ReadWriteOnce]
{{- with .storageClass }}
storageClassName: {{ quote . }}
{{- end }}
resources:
  requests:
    storage: {{ .volumeSize }}
{{- end -}}
