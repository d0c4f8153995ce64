"""Made-up grids of any size and of several shapes, as PSS/E files."""

import math
from pathlib import Path

import numpy as np

LOAD_MW = 20.0
MACHINE = "'GENROU' {id} 6 0.05 0.5 0.05 {inertia_s:.2f} 0 1.8 1.7 0.3 0.55 0.25 0.2 0.1 0.4 /"
GOVERNOR = "'TGOV1' {id} 0.05 0.5 1 0 2 7 0 /"


def mesh(buses, rng):
    """Rows of buses with half of the lines between the rows, as a map would have them."""
    width = math.isqrt(buses)
    along = [(bus, bus + 1) for bus in range(1, buses) if bus % width]
    across = [(bus, bus + width) for bus in range(1, buses - width + 1) if bus % width == 1 or rng.random() < 0.5]
    return along + across


def tangle(buses, rng):
    """A ring with as many lines again between any two buses, which is the worst shape for a sparse solver."""
    ring = [(bus, bus % buses + 1) for bus in range(1, buses + 1)]
    return ring + [tuple(1 + rng.choice(buses, 2, replace=False)) for _ in range(buses)]


def tree(buses, rng):
    return [(int(rng.integers(1, bus)), bus) for bus in range(2, buses + 1)]


def write_grid(name, buses=1000, machines=500, shape=mesh):
    """Write a grid with a load at every bus, and return the paths of its raw file and its dyr file."""
    rng = np.random.default_rng(0)
    units = [(1 + place * buses // machines, 1 + place % math.ceil(machines / buses)) for place in range(machines)]
    kinds = {bus: 2 for bus, _ in units} | {1: 3}
    output_mw = LOAD_MW * buses / machines
    generator = f"{output_mw},0,9999,-9999,1.02,0,{1.5 * output_mw},0,0.25,0,0,1,1,100,9999,0,1,1"
    sections = [
        [f"{bus},'B{bus}',138,{kinds.get(bus, 1)},1,1,1,1,0" for bus in range(1, buses + 1)],
        [f"{bus},'1',1,1,1,{LOAD_MW},{LOAD_MW / 4},0,0,0,0,1,1,0" for bus in range(1, buses + 1)],
        [],
        [f"{bus},'{unit}',{generator}" for bus, unit in units],
        [
            f"{near},{far},'1',0.002,{rng.uniform(0.02, 0.06):.4f},0.02,0,0,0,0,0,0,0,1,1,0,1,1"
            for near, far in sorted({tuple(sorted(ends)) for ends in shape(buses, rng)})
        ],
    ]
    records = [record for section in sections for record in (*section, "0 /")]
    models = [
        f"{bus} {model.format(id=unit, inertia_s=rng.uniform(3, 7))}"
        for bus, unit in units
        for model in (MACHINE, GOVERNOR)
    ]
    raw, dyr = Path(f"{name}.raw"), Path(f"{name}.dyr")
    raw.write_text("\n".join(["0, 100.0, 33, 0, 1, 60.0", "A made-up grid", "", *records, "Q", ""]))
    dyr.write_text("\n".join([*models, ""]))
    return raw, dyr
