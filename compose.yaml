# The sample's fleet flow on three nodes; docs/scaling.md has the commands. No port is published.

x-connections: &connections
  FLOWX_REDIS_CONNECTION: redis://redis:6379
  FLOWX_POSTGRES_CONNECTION: postgres://postgres:sample@postgres:5432/postgres

x-sample: &sample
  build:
    context: .
    args:
      BUILD_IMAGE: ${FLOWX_BUILD_IMAGE:-rust:1.95-bookworm}
      RUN_IMAGE: ${FLOWX_RUN_IMAGE:-debian:bookworm-slim}
  # The sample waits for its servers, so it needs no health checks.
  depends_on: [redis, postgres]
  # Longer than FlowX's shutdown timeout.
  stop_grace_period: 30s

services:
  redis:
    image: ${FLOWX_REDIS_IMAGE:-redis:8}
    command: [redis-server, --appendonly, "yes", --protected-mode, "no"]

  postgres:
    image: ${FLOWX_POSTGRES_IMAGE:-postgres:17}
    environment:
      POSTGRES_PASSWORD: sample

  node-1:
    <<: *sample
    environment: { <<: *connections, FLOWX_SAMPLE_NODE: node-1 }

  node-2:
    <<: *sample
    environment: { <<: *connections, FLOWX_SAMPLE_NODE: node-2 }

  node-3:
    <<: *sample
    environment: { <<: *connections, FLOWX_SAMPLE_NODE: node-3 }

  # A minute of readings each second.
  producer:
    <<: *sample
    environment: *connections
    entrypoint: [sh, -c]
    command: ["trap exit TERM; while realtime-stream produce --flow fleet --batches 6; do sleep 1; done"]
