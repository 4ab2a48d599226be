# See docs/guides/deploy.md. Settings go in .env, for which .env.example is the pattern.
name: cellwright

services:
  cellwright:
    build: .
    env_file: .env
    ports:
      - 127.0.0.1:8080:8080
    volumes:
      - home:/home/cellwright
      - project:/project
    restart: unless-stopped
    stop_grace_period: 1m
    read_only: true
    tmpfs:
      - /tmp
    shm_size: 1gb
    pids_limit: 4096
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true

  # TLS for the base URL: docker compose --profile tls up --detach
  caddy:
    profiles: [tls]
    image: caddy:2
    environment:
      CELLWRIGHT_BASE_URL: ${CELLWRIGHT_BASE_URL:-}
    ports:
      - 80:80
      - 443:443
    volumes:
      - ./deploy/Caddyfile:/etc/caddy/Caddyfile:ro
      - certificates:/data
    restart: unless-stopped
    depends_on:
      cellwright:
        condition: service_healthy

volumes:
  home:
  project:
  certificates:
