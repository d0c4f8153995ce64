"""Installs everything in an existing Grafana, through grafana-api. Fixed UIDs make it safe to repeat."""

import os
from typing import Any

from grafana_api.grafana_api import GrafanaException
from grafana_api.grafana_face import GrafanaFace

from gridbench.core.errors import BadInput, ServiceFailed
from gridbench.core.settings import split_url
from gridbench.dashboards.grafana import alerts
from gridbench.dashboards.grafana.boards import all_boards
from gridbench.dashboards.grafana.parts import SOURCE_UID, Json
from gridbench.store.destination import Destination

TOKEN = "GRIDBENCH_GRAFANA_TOKEN"
_RULES = "/v1/provisioning/alert-rules"
_EDITABLE = {"X-Disable-Provenance": "true"}  # so that a lab can change the thresholds in Grafana


def push(url: str, influx: Destination) -> Json:
    try:
        parts = split_url(url, {"http": 80, "https": 443})
    except ValueError as error:
        raise BadInput(f"--url: {error}") from None
    if not (token := os.environ.get(TOKEN, "").strip()):
        raise BadInput(f"set {TOKEN} to the token of a Grafana service account with the Admin role")
    if not (token.isascii() and token.isprintable()):
        raise BadInput(f"{TOKEN} holds characters that no token has; copy it again")
    prefix = parts.path.strip("/") + "/" if parts.path.strip("/") else ""
    grafana = GrafanaFace(token, host=parts.netloc, url_path_prefix=prefix, protocol=parts.scheme, timeout=20)
    not_grafana = f"{url} does not answer as Grafana; give its base address, such as http://127.0.0.1:3000"
    try:
        health = _get(grafana, "/health")
        if not isinstance(health, dict) or "database" not in health:
            raise ServiceFailed(not_grafana)
        return _install(grafana, influx, f"{parts.scheme}://{parts.netloc}")
    except GrafanaException as error:
        raise ServiceFailed(f"Grafana at {url}: {_cause(error)}") from None
    except (ValueError, TypeError, KeyError):  # a reply that is not Grafana's JSON
        raise ServiceFailed(not_grafana) from None
    except OSError as error:
        raise ServiceFailed(f"cannot reach Grafana at {url} ({type(error).__name__}); check its address") from None


def _cause(error: GrafanaException) -> str:
    if error.status_code == 401:
        return f"it refused the token in {TOKEN}"
    said = error.response.get("message") if isinstance(error.response, dict) else None
    said = str(said or error.message)[:300]
    if any(word in said.lower() for word in ("read-only", "provisioned")):
        return f"it says: {said}. It gets gridbench's parts from files, as Compose's does, and so needs no push"
    advice = ". If that is a missing permission, give the token's service account the Admin role"
    return f"it says: {said}{advice if error.status_code == 403 else ''}"


def _get(grafana: Any, path: str) -> Any:
    try:
        return grafana.api.GET(path)
    except GrafanaException as error:
        if error.status_code != 404:
            raise
        return None


def _install(grafana: Any, influx: Destination, origin: str) -> Json:
    source_path = f"/datasources/uid/{SOURCE_UID}"
    if _get(grafana, source_path):
        grafana.api.PUT(source_path, json=_data_source(influx))
    else:
        grafana.datasource.create_datasource(_data_source(influx))
    if not _get(grafana, f"/folders/{alerts.FOLDER}"):
        grafana.folder.create_folder(alerts.FOLDER, uid=alerts.FOLDER)
    dashboards = {}
    for board in all_boards().values():
        saved = grafana.dashboard.update_dashboard({"dashboard": board, "folderUid": alerts.FOLDER, "overwrite": True})
        dashboards[board["title"]] = origin + saved["url"]
    _install_rules(grafana)
    try:
        health = {"works": True, "message": grafana.api.GET(f"{source_path}/health")["message"]}
    except GrafanaException as error:
        health = {
            "works": False,
            "message": f"Grafana cannot query {influx.url}; check --influxdb ({error.message[:200]})",
        }
    return {"dashboards": dashboards, "alerts": [rule["title"] for rule in alerts.rules()], "data_source": health}


def _install_rules(grafana: Any) -> None:
    for rule in alerts.rules():
        body = rule | {"folderUID": alerts.FOLDER, "ruleGroup": alerts.GROUP}
        if _get(grafana, f"{_RULES}/{rule['uid']}"):
            grafana.api.PUT(f"{_RULES}/{rule['uid']}", json=body, headers=_EDITABLE)
        else:
            grafana.api.POST(_RULES, json=body, headers=_EDITABLE)
    group = f"/v1/provisioning/folder/{alerts.FOLDER}/rule-groups/{alerts.GROUP}"
    grafana.api.PUT(group, json=grafana.api.GET(group) | {"interval": alerts.INTERVAL_S}, headers=_EDITABLE)


def _data_source(influx: Destination) -> Json:
    settings: Json = {"dbName": influx.database, "httpMode": "GET", "timeInterval": "100ms"}
    source = {"name": "gridbench", "uid": SOURCE_UID, "type": "influxdb", "access": "proxy", "url": influx.url}
    login: Json = {}
    if password := os.environ.get("GRIDBENCH_INFLUX_PASSWORD"):
        login = {"user": os.environ.get("GRIDBENCH_INFLUX_USER", "gridbench"), "secureJsonData": {"password": password}}
    elif token := os.environ.get("GRIDBENCH_INFLUX_TOKEN"):
        settings["httpHeaderName1"] = "Authorization"
        login = {"secureJsonData": {"httpHeaderValue1": f"Token {token}"}}
    return source | login | {"jsonData": settings}
