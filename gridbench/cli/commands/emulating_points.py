"""`emulate iec104` and its like: a substation's device, for other people's tools."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from gridbench.cli.commands import emulating
from gridbench.cli.commands.emulating import Buses, Channels, Loop, PlantName, Played, Random, emulate, sets_a_grid
from gridbench.cli.options.common import Duration, Json, Seed
from gridbench.cli.options.reading import reads_files_beside_a_map
from gridbench.core.errors import BadInput

# By the kind of source: what the device is, and where it is served by default.
DEVICES = {
    "iec104": ("An IEC 60870-5-104 outstation.", "tcp://127.0.0.1:2404"),
    "dnp3": ("A DNP3 outstation.", "tcp://127.0.0.1:20000"),
    "goose": ("A publisher of GOOSE, over UDP or on a network interface.", "udp://127.0.0.1:6185"),
}


def _add_command(kind: str, about: str, usual_url: str) -> None:
    @emulate.command(kind, help=about)
    @reads_files_beside_a_map
    @sets_a_grid
    def serve(
        url: Annotated[str, typer.Option(help="Where to serve it.")] = usual_url,
        map_file: Annotated[Path | None, typer.Option("--map", help="Lay the points out as this map says.")] = None,
        save_map: Annotated[Path | None, typer.Option(help="Write the map of its points to this new file.")] = None,
        deadband: Annotated[float | None, typer.Option(help="Send a point only once it has moved by more.")] = None,
        setting: Annotated[
            list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A setting of this kind of source.")
        ] = None,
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
        from gridbench.links.registry import SOURCES

        if stray := [one for one in setting or () if "=" not in one]:
            raise BadInput(f"--set {stray[0]}: write NAME=VALUE")
        settings: dict[str, Any] = dict(one.split("=", 1) for one in setting or ())
        settings |= {"map": map_file and str(map_file), "deadband": deadband, "proxy": url}  # which checks the URL
        emulation = emulating.emulation_of(reading, None, recording=recording, loop=loop, plant=plant, channels=channel)
        link = emulating.link_of(SOURCES[kind], seed, emulation | {"buses": bus, **grid}, **settings)
        with ExitStack() as services:
            served = link.serve(services, url)
            if save_map:
                emulating.write_map(save_map, link.map.written())
            emulating.run_devices([link], [served], duration, as_json, (seed or 0) if random else None)


for _kind, (_about, _url) in DEVICES.items():
    _add_command(_kind, _about, _url)
