x-locked-down: &locked-down
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  restart: unless-stopped
  stop_grace_period: 30s # longer than draining and finishing requests take

x-poolserve: &poolserve
  <<: *locked-down
  build: .
  environment: [POOLSERVE_API_KEY, POOLSERVE_WORKERS]

services:
  # docker compose up
  poolserve:
    <<: *poolserve
    ports: ["127.0.0.1:8000:8000"]

  # docker compose --profile gpu up gpu
  gpu:
    <<: *poolserve
    profiles: [gpu]
    build: { context: ., target: gpu }
    ports: ["127.0.0.1:8001:8000"]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

  # docker compose --profile replicas up nginx
  nginx:
    <<: *locked-down
    profiles: [replicas]
    image: nginx:1.28-alpine
    user: "101:101"
    entrypoint: [nginx, -p, /tmp, -e, stderr, -c, /etc/nginx/nginx.conf]
    volumes: ["./deploy/nginx.conf:/etc/nginx/nginx.conf:ro"]
    ports: ["127.0.0.1:8080:8080"]
    depends_on:
      replica: { condition: service_healthy, restart: true }

  replica:
    <<: *poolserve
    profiles: [replicas]
    deploy: { replicas: 2 }
