{{- $this := list . "reader" }}
{{- $reader := .Values.reader }}
{{- if $reader.enabled }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "uncut.metadata" $this | nindent 2 }}
spec:
  replicas: {{ $reader.replicas }}
  selector:
    matchLabels:
      {{- include "uncut.selector" $this | nindent 6 }}
  template:
    {{- include "uncut.pod" $this | nindent 4 }}
      containers:
        - name: uncut
          args:
            {{- include "uncut.serveArguments" $this | nindent 12 }}
            - --otlp-grpc=off
            - --otlp-http=off
            - --api={{ .Values.listenHost }}:4380
            - --metrics={{ .Values.listenHost }}:9464
          ports:
            - {name: api, containerPort: 4380}
            - {name: uncut-metrics, containerPort: 9464}
          # Requests keep coming until the Service has dropped this pod.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          {{- include "uncut.container" $this | nindent 10 }}
          {{- include "uncut.probes" . | nindent 10 }}
          {{- include "uncut.volumeMounts" $this | nindent 10 }}
      volumes:
        - name: uncut-data
          emptyDir:
            sizeLimit: {{ $reader.cacheSize }}
        {{- include "uncut.volumes" $this | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "uncut.metadata" $this | nindent 2 }}
  {{- with $reader.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $reader.service.type }}
  selector:
    {{- include "uncut.selector" $this | nindent 4 }}
  ports:
    - name: api
      port: 4380
      targetPort: api
      appProtocol: {{ if $reader.tlsSecret }}https{{ else }}http{{ end }}
{{- $ingress := $reader.ingress }}
{{- $isExposed := or $ingress.enabled (ne $reader.service.type "ClusterIP") }}
{{- if and $isExposed .Values.networkPolicy.enabled (not $reader.allowFrom) }}
{{- fail "the NetworkPolicy would block outside traffic to the reader: name your ingress controller or clients in reader.allowFrom" }}
{{- end }}
{{- if $ingress.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "uncut.metadata" $this | nindent 2 }}
  {{- with $ingress.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecret }}
  tls:
    - hosts: [{{ quote $ingress.host }}]
      secretName: {{ quote . }}
  {{- end }}
  rules:
    - host: {{ required "reader.ingress.enabled needs reader.ingress.host" $ingress.host | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "uncut.name" $this }}
                port: {name: api}
{{- end }}
{{- end }}
