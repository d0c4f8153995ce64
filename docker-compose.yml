# `make up` writes the secrets to .env and starts this. Every port is published on loopback only.
name: gridbench

services:
  mosquitto:
    image: eclipse-mosquitto:2.0.22
    restart: unless-stopped
    environment:
      MQTT_PASSWORD: ${MQTT_PASSWORD:?run make up}
    command:
      - sh
      - -c
      - >
        rm -f /mosquitto/data/passwords &&
        mosquitto_passwd -c -b /mosquitto/data/passwords gridbench "$$MQTT_PASSWORD" &&
        chown mosquitto:mosquitto /mosquitto/data/passwords &&
        exec mosquitto -c /mosquitto/config/mosquitto.conf
    volumes:
      - ./deploy/mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - mosquitto:/mosquitto/data
    ports: ["127.0.0.1:1883:1883"]
    healthcheck:
      test: [CMD-SHELL, 'mosquitto_pub -h 127.0.0.1 -u gridbench -P "$$MQTT_PASSWORD" -t health -n']
      interval: 10s
      retries: 12

  influxdb:
    image: influxdb:1.12.4
    restart: unless-stopped
    environment:
      INFLUXDB_DB: gridbench
      INFLUXDB_HTTP_AUTH_ENABLED: "true"
      INFLUXDB_HTTP_LOG_ENABLED: "false"
      INFLUXDB_REPORTING_DISABLED: "true"
      INFLUXDB_ADMIN_USER: admin
      INFLUXDB_ADMIN_PASSWORD: ${INFLUX_ADMIN_PASSWORD:?run make up}
      INFLUXDB_WRITE_USER: gridbench
      INFLUXDB_WRITE_USER_PASSWORD: ${INFLUX_BENCH_PASSWORD:?run make up}
      INFLUXDB_READ_USER: grafana
      INFLUXDB_READ_USER_PASSWORD: ${INFLUX_GRAFANA_PASSWORD:?run make up}
    volumes:
      - ./deploy/influxdb-retention.iql:/docker-entrypoint-initdb.d/retention.iql:ro
      - influxdb:/var/lib/influxdb
    ports: ["127.0.0.1:8086:8086"]
    healthcheck:
      # Not localhost: on the first start, a temporary server answers there before the users exist.
      test: [CMD-SHELL, "curl -fsS http://$$(hostname):8086/ping"]
      interval: 5s
      retries: 20

  grafana:
    image: grafana/grafana:12.4.15
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run make up}
      GF_DASHBOARDS_MIN_REFRESH_INTERVAL: 1s
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/live-robustness.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      INFLUX_PASSWORD: ${INFLUX_GRAFANA_PASSWORD:?run make up}
    volumes:
      - ./deploy/grafana:/etc/grafana/provisioning:ro
      - ./dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    depends_on:
      influxdb: {condition: service_healthy}
    healthcheck:
      test: [CMD-SHELL, "wget -q -O /dev/null http://127.0.0.1:3000/api/health"]
      interval: 5s
      retries: 30

  bench:
    build: {context: ., dockerfile: deploy/Dockerfile}
    restart: unless-stopped
    hostname: gridbench  # a new container is then still the same bench, for its quota and its MQTT sessions
    init: true
    stop_grace_period: 30s
    command: [run, /etc/gridbench/bench.yaml, --console, "0.0.0.0:8050"]
    environment:
      GRIDBENCH_INFLUX_USER: gridbench
      GRIDBENCH_INFLUX_PASSWORD: ${INFLUX_BENCH_PASSWORD:?run make up}
      GRIDBENCH_MQTT_USER: gridbench
      GRIDBENCH_MQTT_PASSWORD: ${MQTT_PASSWORD:?run make up}
      GRIDBENCH_CONSOLE_TOKEN: ${CONSOLE_TOKEN:?run make up}
    volumes:
      - ./deploy/bench.yaml:/etc/gridbench/bench.yaml:ro
      - ./deploy/probe.yaml:/etc/gridbench/probe.yaml:ro
      - runs:/var/lib/gridbench
    ports: ["127.0.0.1:8050:8050"]
    depends_on:
      influxdb: {condition: service_healthy}
      mosquitto: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8050/api/layout', timeout=3)"]
      interval: 10s
      start_period: 30s
    logging:
      driver: local  # which rotates

volumes:
  mosquitto:
  influxdb:
  grafana:
  runs:
