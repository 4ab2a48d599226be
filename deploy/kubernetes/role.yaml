apiVersion: v1
kind: ServiceAccount
metadata:
  name: cellwright
  namespace: cellwright
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cellwright
  namespace: cellwright-workspaces
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, list, watch, delete]
  # A websocket begins as a GET. Newer clusters ask for `create` too.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cellwright
  namespace: cellwright-workspaces
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: cellwright
subjects:
  - kind: ServiceAccount
    name: cellwright
    namespace: cellwright
