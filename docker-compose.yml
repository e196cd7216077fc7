# docker compose up                  the signer on the CPU, Prometheus and Grafana
# docker compose --profile load up   the same, under load
# docker compose -f docker-compose.yml -f deploy/compose/gpu.yml up   the signer on the GPUs
name: canopy

x-hardened: &hardened
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

# `init` builds the image. It is never pulled: the name means nothing outside this machine.
x-canopy: &canopy
  <<: *hardened
  image: canopy:local
  pull_policy: never

services:
  # Makes a key, a token and a TLS certificate in the volume, if they are not there yet.
  init:
    <<: *canopy
    build: .
    entrypoint: [sh, /etc/canopy/init.sh]
    network_mode: none
    healthcheck: {disable: true}
    volumes:
      - data:/var/lib/canopy
      - ./deploy/compose/init.sh:/etc/canopy/init.sh:ro

  signer:
    <<: *canopy
    command:
      - serve
      - --listen=0.0.0.0:50051
      - --metrics-listen=0.0.0.0:9464
      - --tls-cert=/var/lib/canopy/tls.crt
      - --tls-key=/var/lib/canopy/tls.key
    environment:
      # For `docker compose exec signer canopy ...`.
      CANOPY_CA: /var/lib/canopy/tls.crt
    depends_on:
      init: {condition: service_completed_successfully}
    restart: unless-stopped
    stop_grace_period: 30s
    ports: ["127.0.0.1:50051:50051"]
    volumes: ["data:/var/lib/canopy:ro"]

  load:
    <<: *canopy
    profiles: [load]
    init: true
    entrypoint: [canopy-load]
    command:
      - --server=signer:50051
      - --data=/var/lib/canopy
      - --ca=/var/lib/canopy/tls.crt
      - --duration=${LOAD_DURATION:-10m}
      - --concurrency=32
    healthcheck: {disable: true}
    depends_on:
      signer: {condition: service_healthy}
    volumes: ["data:/var/lib/canopy:ro"]

  prometheus:
    <<: *hardened
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/helm/canopy/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - metrics:/prometheus

  # Anyone on this machine may look. There is no account, and so no password.
  grafana:
    <<: *hardened
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/canopy.json
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    tmpfs: [/tmp]
    volumes:
      - ./deploy/compose/grafana-datasource.yml:/etc/grafana/provisioning/datasources/canopy.yml:ro
      - ./deploy/compose/grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/canopy.yml:ro
      - ./deploy/helm/canopy/files/dashboard.json:/etc/grafana/dashboards/canopy.json:ro
      - grafana:/var/lib/grafana

volumes:
  data:
  metrics:
  grafana:
