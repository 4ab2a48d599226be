# The most that all agents together can take of the cluster.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: cellwright
  namespace: cellwright-workspaces
spec:
  hard:
    pods: "64"
    requests.cpu: "32"
    requests.memory: 256Gi
