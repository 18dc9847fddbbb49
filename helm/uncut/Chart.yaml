apiVersion: v2
name: uncut
description: Keeps every AI agent payload whole in S3, and serves it back verified
type: application
version: 0.1.0
appVersion: 0.1.0
# Native sidecars are on by default from 1.29.
kubeVersion: ">=1.29.0-0"
keywords: [opentelemetry, tracing, agents, evaluation]
