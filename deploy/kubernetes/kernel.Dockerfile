# An image for workspaces' pods. See docs/guides/use-kubernetes.md.
# Nothing of Cellwright is in it, so it outlasts the server's versions.
FROM python:3.13-slim

# The base image has no bytecode, and a pod's root is read-only.
RUN pip install --no-cache-dir --only-binary :all: \
      'ipykernel>=6.29,<8' 'numpy>=2,<3' 'pandas>=2.2,<4' 'matplotlib>=3.9,<4' \
 && python -m compileall -q -x '/(tests?|site-packages)/' /usr/local/lib/python3.13 \
 && useradd --uid 1000 --user-group cellwright

# A number, so that Kubernetes can tell that it is not root.
USER 1000:1000
