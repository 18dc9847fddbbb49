{{- $this := list . "gc" }}
{{- if .Values.gc.enabled }}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "uncut.metadata" $this | nindent 2 }}
spec:
  schedule: {{ quote .Values.gc.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      # A run that hangs would otherwise forbid every later one.
      activeDeadlineSeconds: 43200
      template:
        {{- include "uncut.pod" $this | nindent 8 }}
          restartPolicy: Never
          containers:
            - name: uncut
              args: [gc, --json{{ if .Values.gc.dryRun }}, --dry-run{{ end }}]
              {{- include "uncut.container" $this | nindent 14 }}
              {{- include "uncut.volumeMounts" $this | nindent 14 }}
          volumes:
            - name: uncut-data
              emptyDir: {}
            {{- include "uncut.volumes" $this | nindent 12 }}
{{- end }}
