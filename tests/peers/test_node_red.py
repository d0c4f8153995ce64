"""Node-RED as `make peers` installs it."""

import json
from pathlib import Path

from support import until


def test_a_function_node_has_a_modbus_client(node_red):
    code = 'const ModbusRTU = global.get("ModbusRTU"); node.warn(`writeCoil is a ${typeof new ModbusRTU().writeCoil}`);'
    flows = [
        {"id": "tab", "type": "tab"},
        {"id": "try", "z": "tab", "type": "function", "func": "", "initialize": code},
    ]
    Path("flows.json").write_text(json.dumps(flows))
    log = node_red("flows.json")
    until(lambda: "writeCoil is a function" in log.read_text())
