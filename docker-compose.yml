# MODEL=F5TTS_v1_Base docker compose up
# Variables come from the shell or from a .env file here. docs/deployment.md lists them.
name: f5serve

services:
  tts:
    build:
      context: .
      dockerfile: Dockerfile.server
    init: true
    shm_size: 8gb # a ceiling, with room for eight GPUs
    ports:
      - "${GATEWAY_BIND:-}:8080:8080"
      # Triton's ports take no key, so setting keys also takes these ports off the network.
      - "${TRITON_BIND:-${F5SERVE_API_KEYS:+127.0.0.1}}:8000-8002:8000-8002"
    environment:
      F5SERVE_MODEL: ${MODEL:-F5TTS_v1_Base}
      F5SERVE_ENGINE: ${F5SERVE_ENGINE:-auto}
      # With auto, a container that cannot reach its GPU would serve on the CPU, and pass the health check.
      F5SERVE_DEVICE: ${F5SERVE_DEVICE:-cuda}
      # Passed on only when they are set.
      F5SERVE_VARIANT:
      F5SERVE_CONFIG:
      F5SERVE_VOCAB:
      F5SERVE_TOKENIZER:
      F5SERVE_VOCODER:
      F5SERVE_WEIGHTS:
      F5SERVE_PRECISION:
      F5SERVE_STEPS:
      F5SERVE_CFG_STRENGTH:
      F5SERVE_SWAY:
      F5SERVE_SPEED:
      F5SERVE_LANGUAGE:
      F5SERVE_LEXICON:
      F5SERVE_FRAME_BUDGET:
      F5SERVE_MAX_QUEUE:
      F5SERVE_OVERLOAD:
      F5SERVE_CHUNK_SECONDS:
      F5SERVE_VOICE_CACHE_MB:
      F5SERVE_BLOCK_CACHE_MB:
      F5SERVE_STREAM_BUFFER_MB:
      F5SERVE_BUILD_TIMEOUT:
      F5SERVE_KERNELS:
      F5SERVE_LOCAL_VOCODER:
      F5SERVE_GPUS:
      F5SERVE_API_KEYS:
      F5SERVE_ROUTES:
      F5SERVE_MAX_CONCURRENT:
      F5SERVE_MAX_VOICES:
      F5SERVE_MAX_UPLOAD_MB:
      F5SERVE_ASR_MODEL:
      F5SERVE_METRICS_KEY:
      F5SERVE_ALLOW_ORIGIN:
      F5SERVE_MAX_CONNECTIONS:
      F5SERVE_MAX_BUFFERED_MB:
      F5SERVE_LOG_LEVEL:
      F5SERVE_LOG_FORMAT:
      OTEL_EXPORTER_OTLP_ENDPOINT:
      OTEL_EXPORTER_OTLP_TRACES_ENDPOINT:
      OTEL_EXPORTER_OTLP_PROTOCOL:
      OTEL_EXPORTER_OTLP_HEADERS:
      OTEL_SERVICE_NAME:
      OTEL_RESOURCE_ATTRIBUTES:
      OTEL_TRACES_SAMPLER:
      OTEL_TRACES_SAMPLER_ARG:
      HF_TOKEN:
      HF_ENDPOINT:
      HF_HUB_OFFLINE:
    volumes:
      - downloads:/cache/downloads
      - engines:/cache/engines
      - voices:/voices
      - ${MODELS_DIR:-./models}:/models:ro
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
    healthcheck:
      test: [CMD, python3, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080); c.request('GET', '/ready'); exit(c.getresponse().status != 200)"]
      interval: 10s
      timeout: 5s
      retries: 3
      start_period: 2h # the first start downloads the model and may try three engines
    restart: unless-stopped
    stop_grace_period: 80s # longer than the minute that accepted requests get

volumes:
  downloads:
  engines:
  voices:
