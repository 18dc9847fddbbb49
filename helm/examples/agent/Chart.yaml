apiVersion: v2
name: agent
description: An agent with Uncut as its sidecar, as a Deployment or as an evaluation Job
version: 0.1.0
dependencies:
  - name: uncut
    version: ">=0.1.0"
    repository: file://../../uncut
