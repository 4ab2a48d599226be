# Two, so that the server's right to make and enter pods reaches neither itself nor its secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: cellwright
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: v1
kind: Namespace
metadata:
  name: cellwright-workspaces
  labels:
    pod-security.kubernetes.io/enforce: restricted
