"""Prints the .env file that docker-compose.yml needs, with new random secrets."""

import secrets

for name in (
    "INFLUX_ADMIN_PASSWORD",
    "INFLUX_BENCH_PASSWORD",
    "INFLUX_GRAFANA_PASSWORD",
    "MQTT_PASSWORD",
    "GRAFANA_PASSWORD",
    "CONSOLE_TOKEN",
):
    print(f"{name}={secrets.token_hex(16)}")
