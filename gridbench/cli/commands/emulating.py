"""`emulate`: one emulated device, for other people's tools."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from gridbench.cli.app import app, console
from gridbench.cli.options.common import Duration, Json, Seed
from gridbench.cli.options.groups import option_group
from gridbench.cli.options.reading import reads_files, reads_files_beside_a_map
from gridbench.cli.output.json_output import print_json
from gridbench.core.errors import BadInput
from gridbench.core.stopping import stop_on_signals

if TYPE_CHECKING:
    from gridbench.links.link import Link, LinkSettings

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="The TCP port; 0 takes a free one.")]
PlantName = Annotated[str | None, typer.Option(help="Serve this plant, a case file, or your own as module:Class.")]
Channels = Annotated[list[str] | None, typer.Option(help="Send only this channel of the plant. May be repeated.")]
Played = Annotated[Path | None, typer.Option(help="Play this file in place of a synthetic trace.")]
Loop = Annotated[bool | None, typer.Option("--loop", help="Start the recording again when it ends.")]
Watts = Annotated[float | None, typer.Option(metavar="WATTS", help="Switch a load: on for 5 s, off for 10 s.")]
Buses = Annotated[list[int] | None, typer.Option(help="Send only the sensors at this bus of a grid. May be repeated.")]
Random = Annotated[bool, typer.Option("--random", help="Play the plant's random events.")]

sets_a_grid = option_group(
    "grid",
    "A grid",
    dict,
    dynamics=(Path, "--dynamics", "A PSS/E dyr file for the case's machines."),
    currents=(bool, "--currents", "Each PMU also measures the currents in its bus's branches."),
    engine=(str, "--engine", "fast (the default) or andes."),
    loading=(float, "--loading", "Every load and set power, as a multiple of the case's."),
    inertia=(float, "--inertia", "Every machine's inertia, as a multiple of the case's."),
)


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
        if "." in cmd_name:
            return _plant_command(cmd_name, "Your own grid")
        return super().get_command(ctx, cmd_name)


emulate = typer.Typer(
    cls=_WithPlants,
    help="Serve an emulated device to other tools. Name your own grid by its case file, and your own plant as "
    "module:Class.",
    no_args_is_help=True,
)
app.add_typer(emulate, name="emulate")


def _plant_command(name: str, about: str) -> Any:
    holder = typer.Typer(add_completion=False)

    @holder.command(name, help=f"{about}, behind a Modbus TCP server.")
    @sets_a_grid
    def serve_plant(
        profile: Annotated[str | None, typer.Option(help="One of the plant's profiles.")] = None,
        controller: Annotated[bool | None, typer.Option(help="Whether to run the plant's controller too.")] = None,
        host: Host = "127.0.0.1",
        port: Port = 5020,
        pmu_port: Annotated[
            int | None, typer.Option(min=0, max=65535, help="Also serve a grid's PMUs over C37.118, on this TCP port.")
        ] = None,
        rate: Annotated[int | None, typer.Option(help="Those PMUs' frames a second.")] = None,
        bus: Buses = None,
        random: Random = False,
        seed: Seed = None,
        duration: Duration = None,
        as_json: Json = False,
        grid: Any = None,
    ) -> None:
        from gridbench.links.modbus.link import ModbusLinkSettings
        from gridbench.links.pmu import PmuLinkSettings

        emulation = {"plant": name, "profile": profile, "controller": controller, **grid}
        if pmu_port is None and rate:
            raise BadInput("--rate is that of the PMUs, and needs --pmu-port")
        links = [link_of(ModbusLinkSettings, seed, emulation | {"buses": bus if pmu_port is None else None})]
        if pmu_port is not None:
            if not links[0].plant.is_shared:
                raise BadInput(f"--pmu-port: {name} has no PMUs at its buses; use `gridbench emulate pmu --plant`")
            links.append(link_of(PmuLinkSettings, seed, emulation | {"buses": bus}, rate_hz=rate))
        with ExitStack() as services:
            urls = [link.serve(services, host, at) for link, at in zip(links, (port, pmu_port), strict=False)]
            run_devices(links, urls, duration, as_json, (seed or 0) if random else None)

    return typer.main.get_command(holder)


def link_of(kind: "type[LinkSettings]", seed: int | None, emulation: dict[str, Any], **settings: Any) -> Any:
    """The link that a bench file with these settings would have. Only its device is used."""
    import numpy as np

    from gridbench.core.clock import WallClock
    from gridbench.core.settings import Document
    from gridbench.ingest.inbox import Inbox
    from gridbench.sim.plants.own import load_plant
    from gridbench.sim.plants.registry import GRIDS, PLANTS, load_grid

    given = {name: value for name, value in emulation.items() if value is not None}
    plants = dict(PLANTS)
    plant, dynamics = given.get("plant", ""), given.pop("dynamics", None)
    currents = given.pop("currents", False)
    if currents and plant not in GRIDS and ("." not in plant or ":" in plant):
        raise BadInput(f"--currents is for a grid: a case file, or one of {', '.join(GRIDS)}")
    if ":" in plant:
        plants[plant], _ = load_plant(plant.rpartition(":")[2], plant, Path())
    elif "." in plant or dynamics or currents:
        plants[plant], _ = load_grid(Path(plant).stem, plant, dynamics, currents=currents)
    source = {name: value for name, value in settings.items() if value is not None} | {"emulate": given}
    parsed = Document(source, "options").parse(kind, plants=plants)
    return parsed.link("emulator", Inbox(WallClock()), np.random.default_rng(seed or 0))


def run_devices(
    links: "list[Link]", urls: list[str], duration_s: float | None, as_json: bool, scenario_seed: int | None = None
) -> None:
    """Say where the devices are, then run them. They all read one plant."""
    from gridbench.sim.devices.serving import Serving

    serving = Serving([link.device for link in links if link.device], duration_s, scenario_seed)
    say = partial(console(as_json).print, soft_wrap=True)
    with stop_on_signals() as stopping, serving.started(stopping.is_set):
        say(f"Serving at {' and '.join(urls)}. Ctrl-C ends it.")
        if as_json:
            print_json(dict(zip(("url", "pmu_url"), urls, strict=False)))
        for news in serving.run(stopping):
            say(news)
    for link in links:
        assert link.device is not None
        samples = link.device.count - 1 if link.device.ended else link.device.count
        say(f"{samples:,} samples, {link.device.overruns} of them late.")


@emulate.command()
@reads_files
@sets_a_grid
def fdr(
    recording: Played = None,
    loop: Loop = None,
    switching: Watts = None,
    plant: PlantName = None,
    channel: Channels = None,
    bus: Buses = None,
    random: Random = False,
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
    grid: Any = None,
    reading: Any = None,
) -> None:
    """An FDR that writes F-NET frames to a pty, a TCP port or a broker."""
    from gridbench.links.fdr import FdrLinkSettings
    from gridbench.links.mqtt.link import MqttLinkSettings
    from gridbench.sim.servers.modbus import ModbusServer, Relay

    emulation = emulation_of(reading, switching, recording=recording, loop=loop, plant=plant, channels=channel)
    emulation |= {"unit_id": unit_id, "units": units, "buses": bus, **grid}
    with ExitStack() as services:
        if broker:
            link = link_of(MqttLinkSettings, seed, emulation, url=broker, topic=topic, payload=payload)
            url = link.serve(services)
        else:
            link = link_of(FdrLinkSettings, seed, emulation)
            url = link.serve(services, host, port)
        if relay_port:
            if not link.plant.has_relay:
                raise BadInput(f"--relay-port: {link.plant.name} has no load for a relay to switch")
            services.callback(ModbusServer(Relay(link.device.simulation.switch_relay), host, relay_port).close)
        run_devices([link], [url], duration, as_json, (seed or 0) if random else None)


@emulate.command()
@reads_files
@sets_a_grid
def pmu(
    recording: Played = None,
    loop: Loop = None,
    switching: Watts = None,
    plant: PlantName = None,
    channel: Channels = None,
    bus: Buses = None,
    random: Random = False,
    idcode: Annotated[int, typer.Option(min=1, max=65534, help="The stream's ID code, and its first PMU's.")] = 1,
    units: Annotated[int | None, typer.Option(help="How many PMU blocks, for a synthetic trace.")] = None,
    udp: Annotated[bool, typer.Option("--udp", help="Take commands and send data over UDP.")] = False,
    host: Host = "127.0.0.1",
    port: Port = 4712,
    seed: Seed = None,
    duration: Duration = None,
    as_json: Json = False,
    grid: Any = None,
    reading: Any = None,
) -> None:
    """An IEEE C37.118 PMU, at 30 frames a second unless --rate, the recording or the plant says otherwise."""
    from gridbench.links.pmu import PmuLinkSettings

    emulation = emulation_of(reading, switching, recording=recording, loop=loop, plant=plant, channels=channel)
    emulation |= {"unit_id": idcode, "units": units, "buses": bus, **grid}
    # With a recording, --rate is that of its rows.
    rate_hz = emulation.pop("rate_hz", None) if plant and not recording else None
    link = link_of(PmuLinkSettings, seed, emulation, idcode=idcode, rate_hz=rate_hz)
    with ExitStack() as services:
        run_devices([link], [link.serve(services, host, port, udp)], duration, as_json, (seed or 0) if random else None)


@emulate.command()
@reads_files
def modbus(
    recording: Annotated[Path, typer.Option(help="The file to play.")],
    loop: Loop = None,
    channel: Channels = None,
    host: Host = "127.0.0.1",
    port: Port = 5020,
    duration: Duration = None,
    as_json: Json = False,
    reading: Any = None,
) -> None:
    """A Modbus TCP server that plays the channels of a file."""
    from gridbench.links.modbus.link import ModbusLinkSettings

    link = link_of(
        ModbusLinkSettings, None, emulation_of(reading, None, recording=recording, loop=loop, channels=channel)
    )
    for name, point in link.source.map.points.items():
        console(as_json).print(f"Input register {point.address}: {name}, {point.type}", soft_wrap=True)
    with ExitStack() as services:
        run_devices([link], [link.serve(services, host, port)], duration, as_json)


@emulate.command()
@reads_files_beside_a_map
@sets_a_grid
def packed(
    url: Annotated[
        str, typer.Option(help="Send to udp://HOST:PORT or tcp://HOST:PORT, or serve at listen+udp or listen+tcp.")
    ] = "udp://127.0.0.1:7001",
    map_file: Annotated[Path | None, typer.Option("--map", help="Lay the structs out as this map says.")] = None,
    save_map: Annotated[Path | None, typer.Option(help="Write the map of its structs to this new file.")] = None,
    recording: Played = None,
    loop: Loop = None,
    plant: PlantName = None,
    channel: Channels = None,
    bus: Buses = None,
    random: Random = False,
    seed: Seed = None,
    duration: Duration = None,
    as_json: Json = False,
    grid: Any = None,
    reading: Any = None,
) -> None:
    """A real-time simulator that sends structs over UDP or TCP."""
    from gridbench.core.settings import split_url
    from gridbench.ingest.clients.packed_sockets import SCHEMES
    from gridbench.links.packed.link import PackedLinkSettings

    try:
        split_url(url, SCHEMES)
    except ValueError as error:
        raise BadInput(f"--url: {error}") from None
    emulation = emulation_of(reading, None, recording=recording, loop=loop, plant=plant, channels=channel)
    link = link_of(PackedLinkSettings, seed, emulation | {"buses": bus, **grid}, map=map_file)
    if save_map:
        write_map(save_map, link.source.map.written())
    with ExitStack() as services:
        run_devices([link], [link.serve(services, url)], duration, as_json, (seed or 0) if random else None)


def write_map(path: Path, written: dict[str, Any]) -> None:
    from gridbench.core.settings import as_yaml

    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(as_yaml(written))
    except OSError as error:
        raise BadInput(f"--save-map {path}: {error.strerror}") from None


def emulation_of(reading: Any, watts: float | None, **settings: Any) -> dict[str, Any]:
    return reading.written() | settings | {"switching": {"watts": watts} if watts else None}
