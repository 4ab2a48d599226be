# See docs/reference/policy.md.
# Without this, an agent could ask for `local`, and run its code in the server's own pod.
runtimes: [kubernetes, "kubernetes:*"]
