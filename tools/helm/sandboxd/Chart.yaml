apiVersion: v2
name: sandboxd
description: Runs untrusted Python on nodes that are set aside for it, each job in a never-used sandbox
type: application
version: 0.2.0
appVersion: 0.2.0
# For sidecar containers, which is how the daemon starts before its clients and stops after them.
kubeVersion: ">=1.29.0-0"
