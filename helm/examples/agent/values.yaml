# Deployment, or Job for an evaluation.
kind: Deployment
pods: 1
# Your agent. With no image, files/agent.py stands in for it, run by the Uncut image's Python.
image: ""
command: []
env: []

# Any value of helm/uncut. This release takes only the sidecar from it.
uncut:
  store: ""
  sidecar:
    serviceAccount:
      create: true
  reader:
    enabled: false
  gc:
    enabled: false
