# `docker compose up` serves ./models at http://127.0.0.1:8000. docs/deployment.md covers the profiles.
name: dropneck

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

# Anonymous only because the port is published on the host's loopback. To publish it further, set a key.
x-server: &server
  <<: *confined
  command: [serve, /models, --allow-anonymous]
  environment:
    - DROPNECK_API_KEY
    - DROPNECK_WORKERS
    - DROPNECK_ALLOWED_HOSTS=localhost  # keeps out web pages that point their own domain at 127.0.0.1
  volumes: ["./models:/models:ro"]
  restart: unless-stopped
  stop_grace_period: 30s

services:
  dropneck:
    <<: *server
    image: dropneck
    build: {dockerfile: service/Dockerfile, target: cpu}
    pull_policy: build
    ports: ["127.0.0.1:8000:8000"]

  gpu:
    <<: *server
    profiles: [gpu]
    image: dropneck-gpu
    build: {dockerfile: service/Dockerfile, target: gpu}
    pull_policy: build
    ports: ["127.0.0.1:8001:8000"]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  # docker compose run --rm --user "$(id -u):$(id -g)" train DATA.csv --target COLUMN --out models/NAME
  train:
    <<: *confined
    profiles: [train]
    image: dropneck-train
    build: {dockerfile: service/Dockerfile, target: train}
    pull_policy: build
    environment:
      - HF_HOME=/work/models/.huggingface  # keeps downloaded embedders; the server passes over this folder
      - HF_ENDPOINT
      - HF_TOKEN
    volumes: [".:/work:ro", "./models:/work/models"]

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./service/deploy/prometheus:/etc/prometheus:ro"]
    restart: unless-stopped
