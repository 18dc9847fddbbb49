{{- $outbox := .Values.sidecar.outbox }}
{{- if and $outbox.persistent (not $outbox.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "uncut.metadata" (list . "sidecar") | nindent 2 }}
  annotations:
    # It may hold the only copy of a run, so it outlives an uninstall.
    helm.sh/resource-policy: keep
spec:
  {{- include "uncut.claimSpec" $outbox | nindent 2 }}
{{- end }}
