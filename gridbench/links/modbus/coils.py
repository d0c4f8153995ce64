"""What the labels and the actions that switch a coil have in common."""

from gridbench.core.settings import split_url, wrong
from gridbench.ingest.clients import modbus_client, serial_port
from gridbench.ingest.clients.modbus_client import ModbusClient, ModbusSettings, Refused
from gridbench.ingest.source import LinkFailed
from gridbench.wire.registers import Read


def check_may_switch(url: str, writable: bool) -> None:
    if url.startswith("tcp://"):
        split_url(url, modbus_client.SCHEMES)
    else:
        serial_port.check_url(url)
    if not writable:
        raise wrong("writable", "the bench will switch this coil, so say `writable: true`")


def name_of(address: int, device: str, device_id: int) -> str:
    unit = "" if device_id == 1 else f"unit {device_id} at "
    return f"coil {address} of {unit}{device}"


def check_up(url: str, settings: ModbusSettings, address: int) -> tuple[str, list[str]]:
    try:
        with ModbusClient(url, settings) as client:
            client.read(Read("coil", address, 1))
    except (LinkFailed, Refused) as failure:
        return "no coil", [str(failure)]
    return f"coil {address} can be read; it was not switched", []
