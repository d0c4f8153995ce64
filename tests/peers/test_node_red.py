"""An under-frequency relay that is a Node-RED flow, tested as a device over Modbus."""

import json
from pathlib import Path

from relays import play_example, relay_bench

RELAY = """
const client = new (global.get("ModbusRTU"))();
let lowSince = null, hasShed = false;
async function poll() {
    const frequency = (await client.readInputRegisters(38, 2)).buffer.readFloatBE(0);
    if (frequency >= 59.5) lowSince = null;
    else if (frequency < 59.5) lowSince ??= Date.now();
    if (lowSince && Date.now() - lowSince >= 300 && !hasShed) {
        hasShed = true;
        const size = Buffer.alloc(4);
        size.writeFloatBE(-0.9);
        await client.writeRegisters(0, [5, 3, 0, 0, size.readUInt16BE(0), size.readUInt16BE(2)]);
    }
    setTimeout(poll, 20);
}
client.connectTCP("127.0.0.1", {port: PORT}).then(poll);
"""


def test_it_trips_when_it_should_and_a_lie_or_a_freeze_beats_it(node_red_command):
    bench, _ = relay_bench("modbus")
    port = bench["sources"]["grid"]["proxy"].rpartition(":")[2]
    function = {"id": "relay", "z": "tab", "type": "function", "func": "", "initialize": RELAY.replace("PORT", port)}
    Path("flows.json").write_text(json.dumps([{"id": "tab", "type": "tab"}, function | {"wires": []}]))
    bench["detectors"]["relay"]["launch"] = node_red_command("flows.json")
    honest, lie, frozen = (play_example(name, bench) for name in ("honest", "lie", "frozen"))
    assert [summary["passed"] for summary in (honest, lie, frozen)] == [True, False, False]
    assert [summary["problems"] for summary in (honest, lie, frozen)] == [[], [], []]
    assert (lie["trips"]["relay"]["attacked"]["unwanted"], lie["cost"]["attacked"]["shed_mw"]) == (1, 0.72)
    assert [frozen["trips"]["relay"][twin]["in_time"] for twin in ("clean", "attacked")] == [1, 0]
