"""`emulate`: one emulated device, for other people's tools."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gridbench.cli.app import Duration, Json, Seed, app, console, options, stop_on_signals
from gridbench.cli.options.reading import reads_files
from gridbench.cli.output.json_output import print_json

if TYPE_CHECKING:
    from gridbench.sim.devices.device import Device

emulate = typer.Typer(help="One emulated device, for other people's tools.", no_args_is_help=True)
app.add_typer(emulate, name="emulate")

RELAY_WATTS = 1500.0

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="The TCP port; 0 takes a free one.")]
Recording = Annotated[Path | None, typer.Option(help="Play this file in place of a synthetic trace.")]
Loop = Annotated[bool, typer.Option("--loop", help="Start the recording again when it ends.")]
Switching = Annotated[float | None, typer.Option(metavar="WATTS", help="Switch a load: on for 5 s, off for 10 s.")]


def serve(device: "Device", url: str, duration_s: float | None, as_json: bool) -> None:
    """Say where the device is, at once, then run it."""
    from gridbench.clock import NEVER_NS, WallClock, to_ns
    from gridbench.sim.devices.device import Pacer

    with stop_on_signals() as stopping:
        console(as_json).print(f"Serving at {url}. Ctrl-C ends it.", soft_wrap=True)
        if as_json:
            print_json({"url": url})
        clock = WallClock()
        device.begin(clock.now_ns())
        end_ns = device.origin_ns + to_ns(duration_s) if duration_s else NEVER_NS
        pacer = Pacer(device, clock, end_ns)
        while not stopping.wait(0.05) and not device.ended and clock.now_ns() < end_ns:
            pass
        pacer.stop()
    console(as_json).print(f"{device.count - device.ended:,} samples, {device.overruns} of them late.")


def serve_plant(
    plant: str, profile: str | None, address: tuple[str, int], seed: int | None, *rest: Any, controller: bool = False
) -> None:
    import numpy as np

    from gridbench.ingest.inbox import Inbox
    from gridbench.sim.devices.modbus_plc import Plc
    from gridbench.sim.plants.registry import PlantEmulation
    from gridbench.sim.servers.modbus import ModbusServer

    device = options(PlantEmulation, plant=plant, profile=profile).device(np.random.default_rng(seed or 0))
    with closing(ModbusServer(device, *address)) as server, ExitStack() as stack:
        if controller:
            (plc := Plc("controller", Inbox(device.clock))).start(server.url)
            stack.callback(plc.stop)
        serve(device, server.url, *rest)


@emulate.command()
def ninebus(
    profile: Annotated[str, typer.Option(help="bench, paper or textbook.")] = "bench",
    host: Host = "127.0.0.1",
    port: Port = 5020,
    seed: Seed = None,
    duration: Duration = None,
    as_json: Json = False,
) -> None:
    """The 9-bus grid behind a Modbus TCP server."""
    serve_plant("ninebus", profile, (host, port), seed, duration, as_json)


def outlet_device(reading: Any, seed: int | None, rate_hz: float, watts: float | None, **settings: Any) -> Any:
    import numpy as np

    from gridbench.sim.plants.outlet.description import OutletEmulation

    switching = {"watts": watts} if watts else None
    emulation = options(OutletEmulation, **reading.written(), **settings, switching=switching)
    return emulation.device(np.random.default_rng(seed or 0), rate_hz)


@emulate.command()
@reads_files
def fdr(
    recording: Recording = None,
    loop: Loop = False,
    switching: Switching = None,
    unit_id: Annotated[int, typer.Option(help="The first unit's ID.")] = 732,
    units: Annotated[int | None, typer.Option(help="How many units, for a synthetic trace.")] = None,
    relay_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Serve a Modbus relay here, whose coil 0 switches 1.5 kW.")
    ] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="Serve on this TCP port, not on a pty.")] = None,
    host: Host = "127.0.0.1",
    broker: Annotated[str | None, typer.Option(metavar="URL", help="Publish to this MQTT broker instead.")] = None,
    topic: Annotated[str, typer.Option(help="The unit's ID takes the place of +.")] = "fdr/+",
    payload: Annotated[str, typer.Option(help="fdr or json.")] = "fdr",
    seed: Seed = None,
    duration: Duration = None,
    as_json: Json = False,
    reading: Any = None,
) -> None:
    """An FDR that writes F-NET frames to a pty, a TCP port or a broker."""
    from gridbench.errors import ServiceFailed
    from gridbench.ingest.clients.mqtt_client import Publisher
    from gridbench.links.fdr import send_frames
    from gridbench.links.mqtt import MqttLinkSettings, send_messages
    from gridbench.sim.servers.modbus import ModbusServer, Relay
    from gridbench.sim.servers.ports import TcpPort, local_port

    device = outlet_device(reading, seed, 10, switching, recording=recording, loop=loop, unit_id=unit_id, units=units)
    with ExitStack() as services:
        if relay_port:
            relay = Relay(lambda on: device.outlets.switch(RELAY_WATTS if on else -RELAY_WATTS))
            services.callback(ModbusServer(relay, host, relay_port).close)
        if broker:
            settings = options(MqttLinkSettings, kind="mqtt", url=broker, topic=topic, payload=payload)
            publisher = Publisher(broker, settings.login())
            services.callback(publisher.close)
            if not publisher.up.wait(5):
                raise ServiceFailed(f"{broker}: no MQTT broker accepts the connection and the login")
            send_messages(device, publisher.publish, topic, payload)
            serve(device, broker, duration, as_json)
        else:
            line = local_port() if port is None else TcpPort(host, port)
            services.callback(line.close)
            send_frames(device, line.write)
            serve(device, line.url, duration, as_json)


@emulate.command()
@reads_files
def pmu(
    recording: Recording = None,
    loop: Loop = False,
    switching: Switching = None,
    idcode: Annotated[int, typer.Option(min=1, max=65534, help="The stream's ID code, and its first PMU's.")] = 1,
    units: Annotated[int | None, typer.Option(help="How many PMU blocks, for a synthetic trace.")] = None,
    udp: Annotated[bool, typer.Option("--udp", help="Take commands and send data over UDP.")] = False,
    host: Host = "127.0.0.1",
    port: Port = 4712,
    seed: Seed = None,
    duration: Duration = None,
    as_json: Json = False,
    reading: Any = None,
) -> None:
    """An IEEE C37.118 PMU, at 30 frames a second unless --rate or the recording says otherwise."""
    from gridbench.links.pmu import RATE_HZ
    from gridbench.sim.devices.pmu import EmulatedPmu, TcpPmuServer, UdpPmuServer

    device = outlet_device(
        reading, seed, RATE_HZ, switching, recording=recording, loop=loop, unit_id=idcode, units=units
    )
    server = (UdpPmuServer if udp else TcpPmuServer)(EmulatedPmu(device, idcode), host, port)
    with closing(server):
        serve(device, server.url, duration, as_json)


@emulate.command()
def ieee14(
    host: Host = "127.0.0.1", port: Port = 5020, seed: Seed = None, duration: Duration = None, as_json: Json = False
) -> None:
    """The 14-bus grid's 34 meters behind a Modbus TCP server."""
    serve_plant("ieee14", None, (host, port), seed, duration, as_json)


@emulate.command()
def pressurizer(
    profile: Annotated[str, typer.Option(help="untuned or calibrated.")] = "untuned",
    controller: Annotated[bool, typer.Option(help="Also run its PI controller, as a Modbus client.")] = True,
    host: Host = "127.0.0.1",
    port: Port = 5020,
    duration: Duration = None,
    as_json: Json = False,
) -> None:
    """A hypothetical pressurizer behind a Modbus TCP server."""
    serve_plant("pressurizer", profile, (host, port), None, duration, as_json, controller=controller)
