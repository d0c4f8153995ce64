"""No container runs here. The files that Compose would use are checked, and run against local servers."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import yaml
from support import ROOT, Server, balanced, cli_json, program

from gridbench.sim.servers.mqtt_broker import free_port

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def test_compose_accepts_the_file_only_with_secrets_and_every_mount_exists():
    has_plugin = (
        shutil.which("docker") and not subprocess.run(["docker", "compose", "version"], capture_output=True).returncode
    )
    compose = [
        *(["docker", "compose"] if has_plugin else [program("docker-compose")]),
        "-f",
        ROOT / "docker-compose.yml",
    ]
    Path("none").touch()
    assert subprocess.run([*compose, "--env-file", "none", "config", "-q"], capture_output=True).returncode
    Path("secrets").write_bytes(subprocess.check_output([sys.executable, ROOT / "deploy/make_secrets.py"]))
    services = json.loads(subprocess.check_output([*compose, "--env-file", "secrets", "config", "--format", "json"]))[
        "services"
    ]
    mounts = [
        mount["source"] for service in services.values() for mount in service["volumes"] if mount["type"] == "bind"
    ]
    assert {"bench.yaml", "probe.yaml"} <= {Path(mount).name for mount in mounts}
    assert all(Path(mount).exists() for mount in mounts)
    for service in services.values():
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
        assert service["healthcheck"]
        assert service["restart"]
        assert "build" in service or service["image"][-1].isdigit()
    copied = [
        line.split()[1:-1] for line in (ROOT / "deploy/Dockerfile").read_text().splitlines() if line[:4] == "COPY"
    ]
    assert all(
        (ROOT / name).exists() and f"!{name}" in (ROOT / ".dockerignore").read_text()
        for names in copied
        for name in names
    )


def test_the_bench_and_the_broker_of_compose_run(influx, tmp_path):
    """Only addresses and folders are changed, from the containers' to this machine's."""
    port = free_port()
    conf = (ROOT / "deploy/mosquitto.conf").read_text().replace("listener 1883", f"listener {port} 127.0.0.1")
    Path("mosquitto.conf").write_text(
        conf.replace("/mosquitto/data", str(tmp_path)) + "user root\n" * (os.geteuid() == 0)
    )
    subprocess.run([program("mosquitto_passwd"), "-c", "-b", "passwords", "gridbench", "hush"], check=True)
    bench = (ROOT / "deploy/bench.yaml").read_text().replace("mosquitto:1883", f"127.0.0.1:{port}")
    Path("bench.yaml").write_text(bench.replace("http://influxdb:8086", influx.url))
    assert "./deploy/probe.yaml:/etc/gridbench/probe.yaml:ro" in SERVICES["bench"]["volumes"]
    Path("probe.yaml").write_text((ROOT / "deploy/probe.yaml").read_text())
    here = {"/etc/gridbench/bench.yaml": "bench.yaml", "0.0.0.0:8050": "127.0.0.1:0"}
    command = [here.get(word, word) for word in SERVICES["bench"]["command"]]
    login = {"GRIDBENCH_MQTT_USER": "gridbench", "GRIDBENCH_MQTT_PASSWORD": "hush"}
    with Server([program("mosquitto"), "-c", "mosquitto.conf"], port):
        summary = cli_json(*command, "--duration", 2, env=os.environ | login)
        anonymous = subprocess.run([program("mosquitto_pub"), "-h", "127.0.0.1", "-p", str(port), "-t", "a", "-n"])
    assert login.keys() <= SERVICES["bench"]["environment"].keys()
    assert anonymous.returncode
    assert len(summary["shadow"]) == 4
    assert balanced(summary)
    assert summary["streams"]["campus/1009"]["stored"] == 20
    assert influx.rows("SELECT count(frequency) FROM samples")[0]["count"] == 40


def test_the_database_of_compose_keeps_a_month(influx):
    influx.query("CREATE DATABASE gridbench")
    influx.query((ROOT / "deploy/influxdb-retention.iql").read_text())
    assert influx.rows("SHOW RETENTION POLICIES")[0]["duration"] == "720h0m0s"
