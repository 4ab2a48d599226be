# Lets the sandbox use bubblewrap. docs/guides/deploy.md says what this gives up.
services:
  cellwright:
    security_opt:
      - seccomp=unconfined # for user namespaces
      - apparmor=unconfined # for mounts in them
      - systempaths=unconfined # for a new /proc
