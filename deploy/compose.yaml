# SHAPESTREAM_TOKEN=... docker compose -f deploy/compose.yaml up --build
name: shapestream

x-replica: &replica
  build: ..
  restart: unless-stopped
  stop_grace_period: 20s
  environment:
    SHAPESTREAM_TOKEN: ${SHAPESTREAM_TOKEN:?every replica needs the same token}
    SHAPESTREAM_TRUSTED_PROXY: 172.30.68.0/24
    SHAPESTREAM_METRICS_PORT: "9090"
    # Bundled names, or directories under /models. Empty serves all bundled models.
    SHAPESTREAM_MODEL: ${SHAPESTREAM_MODEL:-}
  deploy:
    resources:
      limits:
        cpus: "2"
      # Remove this to run on the CPU.
      reservations:
        devices:
          - { driver: nvidia, count: 1, capabilities: [gpu] }

# nginx resolves the replicas' names only at its start, so a recreated replica keeps its address.
services:
  replica-1:
    <<: *replica
    volumes: ["engines-1:/cache", "./models:/models:ro"]
    networks: { default: { ipv4_address: 172.30.68.101 } }
  replica-2:
    <<: *replica
    volumes: ["engines-2:/cache", "./models:/models:ro"]
    networks: { default: { ipv4_address: 172.30.68.102 } }
  nginx:
    image: nginx:1.30-alpine
    restart: unless-stopped
    # The traffic is not encrypted, so the port is on loopback unless SHAPESTREAM_PUBLISH is set.
    ports: ["${SHAPESTREAM_PUBLISH:-127.0.0.1}:50051:50051"]
    volumes: ["./nginx.conf:/etc/nginx/nginx.conf:ro"]
    depends_on:
      replica-1: { condition: service_healthy }
      replica-2: { condition: service_healthy }

networks:
  default:
    ipam:
      config: [{ subnet: 172.30.68.0/24 }]

volumes:
  engines-1:
  engines-2:
