# helm/uncut with gateways, an Ingress, workload identity and monitoring. Replace each name.
image:
  repository: registry.example.com/uncut
store: s3://my-bucket/uncut
s3:
  region: us-east-1
retention: 90d
publicUrl: https://uncut.example.com
profile: honeycomb
forward:
  endpoint: https://api.honeycomb.io:443
  headersSecret: honeycomb

reader:
  serviceAccount:
    annotations:
      eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/uncut-reader
  ingress:
    enabled: true
    host: uncut.example.com
    className: nginx
    tlsSecret: uncut-example-com
  allowFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: ingress-nginx}

gateway:
  enabled: true
  tokensSecret: uncut-senders
  serviceAccount:
    annotations:
      eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/uncut-writer
  allowFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: evals}

gc:
  serviceAccount:
    annotations:
      eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/uncut-gc

monitoring:
  labels: {release: kube-prometheus-stack}
  podMonitor:
    enabled: true
    namespaces: [evals]
  rules:
    enabled: true
  dashboard:
    enabled: true
