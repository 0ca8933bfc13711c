# A second model on the same GPU, behind the same gateway, as "model": "second":
#   SECOND_MODEL=CosyVoice2-0.5B docker compose -f docker-compose.yml -f deploy/compose.second-model.yml up
# Paths are from the folder of docker-compose.yml.
services:
  tts:
    environment:
      F5SERVE_ROUTES: ${SECOND_NAME:-second}=second:8001 ${F5SERVE_ROUTES:-}

  second:
    build:
      context: .
      dockerfile: Dockerfile.server
    init: true
    shm_size: 2gb
    # Engines are chosen and tuned by timing, so the two must not start together.
    depends_on:
      tts:
        condition: service_healthy
    # The first model's settings do not apply to it. Add its own here.
    environment:
      F5SERVE_MODEL: ${SECOND_MODEL:?name the second model}
      F5SERVE_GATEWAY: "false"
      F5SERVE_ENGINE: ${F5SERVE_ENGINE:-auto}
      F5SERVE_DEVICE: ${F5SERVE_DEVICE:-cuda}
      F5SERVE_LOG_LEVEL:
      F5SERVE_LOG_FORMAT:
      HF_TOKEN:
      HF_ENDPOINT:
      HF_HUB_OFFLINE:
    volumes:
      - downloads:/cache/downloads
      - engines:/cache/engines
      - ${MODELS_DIR:-./models}:/models:ro
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
    restart: unless-stopped
    stop_grace_period: 80s
