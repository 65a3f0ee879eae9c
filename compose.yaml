# Trimtab with the demo, on a real Postgres:
#   export TRIMTAB_TOKEN=$(openssl rand -hex 24)
#   docker compose up --build
# Only this machine can reach Trimtab, and only Trimtab can reach Postgres.
services:
  trimtab:
    build: .
    command: [serve, --demo]
    environment:
      DATABASE_URL: postgres://trimtab:${POSTGRES_PASSWORD:-trimtab}@postgres/trimtab
      TRIMTAB_WRITE_TOKENS: ${TRIMTAB_TOKEN:?set it to the output of openssl rand -hex 24}
    ports:
      - 127.0.0.1:8080:8080
    read_only: true
    tmpfs: [/tmp]
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: trimtab
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-trimtab}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, trimtab]
      interval: 2s
      retries: 30

volumes:
  postgres:
