"""`emulate`: one emulated device, for other people's tools."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from gridbench.cli.app import app, console, stop_on_signals
from gridbench.cli.options.common import Duration, Json, Seed
from gridbench.cli.options.reading import reads_files
from gridbench.cli.output.json_output import print_json
from gridbench.errors import BadInput

if TYPE_CHECKING:
    from gridbench.links.link import Link, LinkSettings

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="The TCP port; 0 takes a free one.")]
PlantName = Annotated[str | None, typer.Option(help="Serve this plant, or your own as module:Class.")]
Channels = Annotated[list[str] | None, typer.Option(help="Send only this channel of the plant. May be repeated.")]
Played = Annotated[Path | None, typer.Option(help="Play this file in place of a synthetic trace.")]
Loop = Annotated[bool | None, typer.Option("--loop", help="Start the recording again when it ends.")]
Watts = Annotated[float | None, typer.Option(metavar="WATTS", help="Switch a load: on for 5 s, off for 10 s.")]


class _WithPlants(TyperGroup):
    """Each plant is a command too. They are looked up only when asked for, so that the other commands start quickly."""

    def list_commands(self, ctx: Any) -> list[str]:
        from gridbench.sim.plants.registry import PLANTS

        return [*super().list_commands(ctx), *PLANTS]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        from gridbench.sim.plants.registry import PLANTS

        if cmd_name in PLANTS:
            return _plant_command(cmd_name, PLANTS[cmd_name].about)
        if ":" in cmd_name:
            return _plant_command(cmd_name, "Your own plant")
        return super().get_command(ctx, cmd_name)


emulate = typer.Typer(
    cls=_WithPlants,
    help="One emulated device, for other people's tools. Name your own plant as module:Class.",
    no_args_is_help=True,
)
app.add_typer(emulate, name="emulate")


def _plant_command(name: str, about: str) -> Any:
    holder = typer.Typer(add_completion=False)

    @holder.command(name, help=f"{about}, behind a Modbus TCP server.")
    def serve_plant(
        profile: Annotated[str | None, typer.Option(help="One of the plant's profiles.")] = None,
        controller: Annotated[bool | None, typer.Option(help="Whether to run the plant's controller too.")] = None,
        host: Host = "127.0.0.1",
        port: Port = 5020,
        seed: Seed = None,
        duration: Duration = None,
        as_json: Json = False,
    ) -> None:
        from gridbench.links.modbus.link import ModbusLinkSettings

        link = _link(ModbusLinkSettings, seed, {"plant": name, "profile": profile, "controller": controller})
        with ExitStack() as services:
            _run(link, link.serve(services, host, port), duration, as_json)

    return typer.main.get_command(holder)


def _link(kind: "type[LinkSettings]", seed: int | None, emulation: dict[str, Any], **settings: Any) -> Any:
    """The link that a bench file with these settings would have. Only its device is used."""
    import numpy as np

    from gridbench.clock import WallClock
    from gridbench.ingest.inbox import Inbox
    from gridbench.settings import Document
    from gridbench.sim.plants.own import load_plant
    from gridbench.sim.plants.registry import PLANTS

    given = {name: value for name, value in emulation.items() if value is not None}
    plants = dict(PLANTS)
    if ":" in given.get("plant", ""):
        plants[given["plant"]], _ = load_plant(given["plant"].rpartition(":")[2], given["plant"], Path())
    source = {name: value for name, value in settings.items() if value is not None} | {"emulate": given}
    parsed = Document(source, "options").parse(kind, plants=plants)
    return parsed.link("emulator", Inbox(WallClock()), np.random.default_rng(seed or 0))


def _run(link: "Link", url: str, duration_s: float | None, as_json: bool) -> None:
    """Say where the device is, at once, then run it."""
    from gridbench.clock import NEVER_NS, to_ns
    from gridbench.sim.devices.device import Pacer

    device, clock = link.device, link.source.inbox.clock
    assert device is not None
    with stop_on_signals() as stopping:
        console(as_json).print(f"Serving at {url}. Ctrl-C ends it.", soft_wrap=True)
        if as_json:
            print_json({"url": url})
        device.begin(clock.now_ns())
        end_ns = device.origin_ns + to_ns(duration_s) if duration_s else NEVER_NS
        pacer = Pacer(device, clock, end_ns)
        while not stopping.wait(0.05) and not device.ended and clock.now_ns() < end_ns:
            pacer.check()
        pacer.stop()
    samples = device.count - 1 if device.ended else device.count
    console(as_json).print(f"{samples:,} samples, {device.overruns} of them late.")


@emulate.command()
@reads_files
def fdr(
    recording: Played = None,
    loop: Loop = None,
    switching: Watts = None,
    plant: PlantName = None,
    channel: Channels = None,
    unit_id: Annotated[int, typer.Option(help="The first unit's ID.")] = 732,
    units: Annotated[int | None, typer.Option(help="How many units, for a synthetic trace.")] = None,
    relay_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Serve a Modbus relay here, whose coil 0 switches 1.5 kW.")
    ] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="Serve on this TCP port, not on a pty.")] = None,
    host: Host = "127.0.0.1",
    broker: Annotated[str | None, typer.Option(metavar="URL", help="Publish to this MQTT broker instead.")] = None,
    topic: Annotated[str | None, typer.Option(help="The unit's ID takes the place of +; fdr/+ by default.")] = None,
    payload: Annotated[str | None, typer.Option(help="fdr or json.")] = None,
    seed: Seed = None,
    duration: Duration = None,
    as_json: Json = False,
    reading: Any = None,
) -> None:
    """An FDR that writes F-NET frames to a pty, a TCP port or a broker."""
    from gridbench.links.fdr import FdrLinkSettings
    from gridbench.links.mqtt.link import MqttLinkSettings
    from gridbench.sim.servers.modbus import ModbusServer, Relay

    emulation = _emulation(reading, switching, recording=recording, loop=loop, plant=plant, channels=channel)
    emulation |= {"unit_id": unit_id, "units": units}
    with ExitStack() as services:
        if broker:
            link = _link(MqttLinkSettings, seed, emulation, url=broker, topic=topic, payload=payload)
            url = link.serve(services)
        else:
            link = _link(FdrLinkSettings, seed, emulation)
            url = link.serve(services, host, port)
        if relay_port:
            if not link.plant.has_relay:
                raise BadInput(f"--relay-port: {link.plant.name} has no load for a relay to switch")
            services.callback(ModbusServer(Relay(link.device.simulation.switch_relay), host, relay_port).close)
        _run(link, url, duration, as_json)


@emulate.command()
@reads_files
def pmu(
    recording: Played = None,
    loop: Loop = None,
    switching: Watts = None,
    plant: PlantName = None,
    channel: Channels = None,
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
    """An IEEE C37.118 PMU, at 30 frames a second unless --rate, the recording or the plant says otherwise."""
    from gridbench.links.pmu import PmuLinkSettings

    emulation = _emulation(reading, switching, recording=recording, loop=loop, plant=plant, channels=channel)
    link = _link(PmuLinkSettings, seed, emulation | {"unit_id": idcode, "units": units}, idcode=idcode)
    with ExitStack() as services:
        _run(link, link.serve(services, host, port, udp), duration, as_json)


def _emulation(reading: Any, watts: float | None, **settings: Any) -> dict[str, Any]:
    return reading.written() | settings | {"switching": {"watts": watts} if watts else None}
