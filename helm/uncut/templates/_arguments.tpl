{{/* The arguments of `uncut serve`. These take the chart's scope and the role, as a list. */}}

{{- define "uncut.serveArguments" -}}
{{- $values := (first .).Values -}}
{{- $role := get $values (last .) -}}
- serve
- {{ printf "--tenant=%s" $values.tenant | quote }}
- --log-level={{ $values.logLevel }}
{{- if $role.tlsSecret }}
- --tls-cert=/etc/uncut/tls/tls.crt
- --tls-key=/etc/uncut/tls/tls.key
{{- end }}
{{- with $values.publicUrl }}
- {{ printf "--public-url=%s" . | quote }}
{{- end }}
{{- end -}}

{{- define "uncut.writerArguments" -}}
{{- $values := (first .).Values -}}
{{- $role := get $values (last .) -}}
{{- $forward := $values.forward -}}
{{- if ge (include "uncut.mebibytes" $role.outbox.maxBytes | int64) (include "uncut.mebibytes" $role.outbox.volumeSize | int64) -}}
{{- fail (printf "%s.outbox.volumeSize must be larger than its maxBytes" (last .)) -}}
{{- end -}}
{{- if and (or $forward.caSecret $forward.clientCertSecret) (not (hasPrefix "https://" $forward.endpoint)) -}}
{{- fail "forward.caSecret and forward.clientCertSecret need an https:// URL in forward.endpoint" -}}
{{- end -}}
{{- if and $values.redactPatterns (not $values.redact) -}}
{{- fail "redactPatterns has no effect with redact: false" -}}
{{- end -}}
{{ include "uncut.serveArguments" . }}
- --api=off
- --retention={{ $values.retention }}
- --max-outbox-bytes={{ $role.outbox.maxBytes }}
- --drain-timeout={{ int64 $role.drainSeconds }}s
- --profile={{ $values.profile }}
- --excerpt={{ $values.excerpt }}
{{- range $name, $limit := $values.limits }}
- --{{ kebabcase $name }}={{ include "uncut.text" $limit }}
{{- end }}
{{- range $values.allowAttributes }}
- {{ printf "--allow-attribute=%s" . | quote }}
{{- end }}
{{- range $values.allowNames }}
- {{ printf "--allow-name=%s" . | quote }}
{{- end }}
- --redact={{ ternary "on" "off" $values.redact }}
{{- range $values.redactPatterns }}
{{- /* Kubernetes reads $$ as $, and would expand $(NAME). */}}
- {{ printf "--redact-pattern=%s" . | replace "$" "$$" | quote }}
{{- end }}
{{- if $forward.endpoint }}
- {{ printf "--forward=%s" $forward.endpoint | quote }}
- --forward-protocol={{ $forward.protocol }}
- --forward-compression={{ $forward.compression }}
- --forward-timeout={{ $forward.timeout }}
{{- end }}
{{- if $forward.caSecret }}
- --forward-tls-ca=/etc/uncut/forward-ca/ca.crt
{{- end }}
{{- if $forward.clientCertSecret }}
- --forward-tls-cert=/etc/uncut/forward-cert/tls.crt
- --forward-tls-key=/etc/uncut/forward-cert/tls.key
{{- end }}
{{- end -}}

{{/* Takes a quantity in Mi, Gi or Ti. */}}
{{- define "uncut.mebibytes" -}}
{{ mul (regexFind "^[0-9]+" .) (get (dict "Mi" 1 "Gi" 1024 "Ti" 1048576) (trunc -2 .)) }}
{{- end -}}
