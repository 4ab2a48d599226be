# See docs/guides/use-kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - namespaces.yaml
  - role.yaml
  - quota.yaml
  - server.yaml

images:
  - name: cellwright
    newName: registry.example.com/cellwright
    newTag: latest

configMapGenerator:
  - name: cellwright
    namespace: cellwright
    files:
      - config.toml
      - policy.yaml
