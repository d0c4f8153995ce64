"""PSS/E raw and MATPOWER files, through powerio."""

import cmath
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import powerio

from gridbench.errors import BadInput
from gridbench.sim.plants.grid.cases.case import (
    MAX_BUSES,
    Branch,
    Bus,
    Case,
    Generator,
    Remarks,
    buses_in_words,
    listed,
)
from gridbench.sim.plants.grid.cases.raw_file import RawFile, read_raw, read_rawx

FORMATS = {".raw": "psse", ".rawx": "psse-rawx", ".m": "matpower"}
MAX_FILE_BYTES = 20_000_000
JUMPER_PU = 1e-4j  # in place of no impedance at all
NO_LIMIT_MW = 9000  # files write "none" as 9999
IDLE_WINDING = {4: 0, 2: 1, 3: 2}  # by a transformer's status
BOOKKEEPING = ("OWNER", "ZONE", "AREA")  # sections that do not change a power flow

Row = dict[str, Any]


def read_network(path: Path) -> Case:
    if path.suffix.lower() not in FORMATS:
        raise BadInput(f"{path}: a network is a PSS/E .raw or .rawx file, or a MATPOWER .m file")
    try:
        text = read_text(path)
        raw = read_raw(path, text) if path.suffix.lower() == ".raw" else RawFile(text, [], [])
        parsed: Any = powerio.parse(raw.text.encode(), format=FORMATS[path.suffix.lower()], name=path.name)
        if parsed.value.n_buses > MAX_BUSES:
            raise BadInput(f"{path}: it has {parsed.value.n_buses:,} buses, and the limit is {MAX_BUSES:,}")
        return _Reader(path, parsed, read_rawx(text) if path.suffix.lower() == ".rawx" else raw).case()
    except powerio.PowerIOError as error:
        raise BadInput(f"{path}: {error}") from None


def read_text(path: Path) -> str:
    """Only names and comments hold anything but ASCII, and neither is used."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadInput(f"{path}: a case's file may have at most {MAX_FILE_BYTES:,} bytes")
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None


class _Reader:
    def __init__(self, path: Path, parsed: Any, raw: RawFile) -> None:
        self._path, self._parsed, self._network, self._raw = path, parsed, parsed.value, raw
        self._base_mva: float = self._network.base_mva
        self._is_psse = self._network.source_format != "matpower"
        self._buses: dict[int, Row] = {bus["id"]: bus for bus in self._network.buses if bus["kind"] != "ISOLATED"}
        self._remarks = Remarks()

    def case(self) -> Case:
        if not (self._buses and self._base_mva > 0):
            raise BadInput(f"{self._path}: it has no buses in service, or no base in MVA")
        self._note_what_is_left_out()
        buses, branches = list(self._read_buses()), list(self._read_branches())
        records = [record for record in self._raw.transformers if _number(record, "kbus")]
        for transformer, record in zip(self._network.transformers_3w, records, strict=True):
            if transformer["in_service"]:
                self._add_star(transformer, IDLE_WINDING.get(int(_number(record, "stat"))), buses, branches)
        generators, idle = self._read_generators()
        return Case(
            origin=str(self._path),
            about=f"The grid of {self._path.name}",
            base_mva=self._base_mva,
            frequency_hz=self._network.base_frequency if self._is_psse else None,
            buses=tuple(buses),
            branches=tuple(self._with_impedances(branches)),
            generators=tuple(generators),
            remarks=self._remarks,
            idle_units=frozenset(idle),
        )

    def _in_service(self, rows: list[Row]) -> list[Row]:
        ends = ("bus", "from_id", "to_id")
        return [row for row in rows if row["in_service"] and all(row[end] in self._buses for end in ends if end in row)]

    def _note_what_is_left_out(self) -> None:
        network, ignored = self._network, self._remarks.ignored
        for diagnostic in self._parsed.diagnostics:
            if diagnostic.severity == "error":
                raise BadInput(f"{self._path}: {diagnostic.message}")
            if not any(f" {section} section" in diagnostic.message for section in BOOKKEEPING):
                ignored.append(f"The reader says: {diagnostic.message}.")
        if isolated := [bus["id"] for bus in network.buses if bus["id"] not in self._buses]:
            ignored.append(f"Isolated, with all that is there: {buses_in_words(isolated)}.")
        for what in ("branches", "generators", "loads", "shunts"):
            rows = getattr(network, what)
            if idle := len(rows) - len(self._in_service(rows)):
                ignored.append(f"Out of service: {idle} of the {len(rows)} {what}.")
        for what, rows in (("Static var compensators", network.static_var_compensators), ("Storage", network.storage)):
            if rows:
                ignored.append(f"{what}: {buses_in_words(row['bus'] for row in rows)}.")

    def _read_buses(self) -> Iterator[Bus]:
        loads_mva: defaultdict[int, complex] = defaultdict(complex)
        shunts_mva: defaultdict[int, complex] = defaultdict(complex)
        for load in self._in_service(self._network.loads):
            loads_mva[load["bus"]] += complex(load["p"], load["q"])
        for number, more_mva in self._voltage_dependent_loads().items():
            loads_mva[number] += more_mva
        for shunt in self._in_service(self._network.shunts):
            shunts_mva[shunt["bus"]] += complex(shunt["g"], shunt["b"])
        for link in self._network.hvdc:
            if link["in_service"]:
                loads_mva[link["from"]] += complex(link["pf"], -link["qf"])
                loads_mva[link["to"]] -= complex(link["pt"], link["qt"])
                self._remarks.simplified.append(f"The DC line {link['from']}-{link['to']} is a load at each end.")
        for number, bus in self._buses.items():
            start_pu = cmath.rect(bus["vm"] or 1, math.radians(bus["va"]))
            load_pu, shunt_pu = loads_mva[number] / self._base_mva, shunts_mva[number] / self._base_mva
            yield Bus(number, bus["base_kv"], load_pu, shunt_pu, start_pu)

    def _voltage_dependent_loads(self) -> dict[int, complex]:
        """What they draw beyond their power at 1 pu, which is all that powerio gives."""
        more_mva: defaultdict[int, complex] = defaultdict(complex)
        for load, record in zip(self._network.loads, self._raw.loads, strict=False):
            by_current = complex(_number(record, "ip"), _number(record, "iq"))
            by_admittance = complex(_number(record, "yp"), -_number(record, "yq"))
            if (by_current or by_admittance) and self._in_service([load]):
                voltage_pu = self._buses[load["bus"]]["vm"] or 1
                more_mva[load["bus"]] += by_current * (voltage_pu - 1) + by_admittance * (voltage_pu**2 - 1)
        if more_mva:
            self._remarks.simplified.append(
                "In the power flow, a load of constant current or admittance draws what it would at the voltage in "
                f"its bus's record: {buses_in_words(more_mva)}."
            )
        return more_mva

    def _read_branches(self) -> Iterator[Branch]:
        for row in self._in_service(self._network.branches):
            shunts_pu = complex(row["g_fr"], row["b_fr"]), complex(row["g_to"], row["b_to"])
            yield Branch((row["from_id"], row["to_id"]), complex(row["r"], row["x"]), shunts_pu, _ratio(row))
        for switch in self._network.switches:
            if switch["closed"] and {switch["from_id"], switch["to_id"]} <= self._buses.keys():
                yield Branch((switch["from_id"], switch["to_id"]), 0j)

    def _add_star(self, transformer: Row, idle: int | None, buses: list[Bus], branches: list[Branch]) -> None:
        """A transformer with three windings is three with two, which meet at a new bus."""
        star = max(*(bus.number for bus in buses), *(bus["id"] for bus in self._network.buses)) + 1
        start_pu = cmath.rect(transformer["star_vm"] or 1, math.radians(transformer["star_va"]))
        buses.append(Bus(star, 1.0, 0j, complex(transformer["mag_g"], transformer["mag_b"]), start_pu))
        first_second, second_third, third_first = (complex(pair["r"], pair["x"]) for pair in transformer["z"])
        half_sum = (first_second + second_third + third_first) / 2
        for place, opposite in enumerate((second_third, third_first, first_second)):
            winding = transformer["windings"][place]
            if place == idle:
                self._remarks.ignored.append(f"Out of service: winding {idle + 1} of transformer {transformer['uid']}.")
            elif winding["bus"] in self._buses:
                branches.append(Branch((winding["bus"], star), half_sum - opposite, ratio=_ratio(winding)))
        self._remarks.assumed.append(f"Bus {star} is added, as the star point of transformer {transformer['uid']}.")

    def _with_impedances(self, branches: list[Branch]) -> Iterator[Branch]:
        if jumpers := [branch.name for branch in branches if abs(branch.impedance_pu) < 1e-9]:
            self._remarks.assumed.append(f"A reactance of {JUMPER_PU.imag:g} pu, in place of none: {listed(jumpers)}.")
        for branch in branches:
            yield replace(branch, impedance_pu=JUMPER_PU) if abs(branch.impedance_pu) < 1e-9 else branch

    def _read_generators(self) -> tuple[list[Generator], list[tuple[int, str]]]:
        generators, idle = [], []
        for row, (unit_id, impedance_pu) in zip(self._network.generators, self._ids_and_impedances(), strict=True):
            if not self._in_service([row]):
                idle.append((row["bus"], unit_id))
                continue
            kind = self._buses[row["bus"]]["kind"]
            is_remote = row["regulated_bus"] not in (None, row["bus"])
            remark = (
                f"Generation at bus {row['bus']} holds the voltage in that bus's record, and does not regulate bus "
                f"{row['regulated_bus']}."
            )
            if is_remote and remark not in self._remarks.simplified:
                self._remarks.simplified.append(remark)
            voltage_pu = self._buses[row["bus"]]["vm"] if is_remote else row["vg"]
            generators.append(
                Generator(
                    bus=row["bus"],
                    power_pu=complex(row["pg"], row["qg"]) / self._base_mva,
                    voltage_pu=None if kind == "PQ" else voltage_pu,
                    rating_pu=row["mbase"] / self._base_mva or None,
                    is_slack=kind == "REF",
                    unit_id=unit_id,
                    source_impedance_pu=impedance_pu,
                    most_pu=row["pmax"] / self._base_mva if 0 < row["pmax"] < NO_LIMIT_MW else math.inf,
                    reactive_limits_pu=(row["qmin"] / self._base_mva, row["qmax"] / self._base_mva),
                )
            )
        return generators, idle

    def _ids_and_impedances(self) -> Iterator[tuple[str, complex]]:
        """powerio keeps those of a raw file, but shows them only in what it writes."""
        if self._is_psse and self._network.generators:
            written = powerio.emit(self._parsed.sever_source(), "psse-rawx").text
            table = json.loads(str(written))["network"]["generator"]
            for values in table["data"]:
                row = dict(zip(table["fields"], values, strict=False))
                yield str(row["machid"]).strip().upper(), complex(row["zr"], row["zx"])
            return
        counts: Counter[int] = Counter()
        for generator in self._network.generators:
            counts[generator["bus"]] += 1
            yield str(counts[generator["bus"]]), 0j


def _number(record: Row, field: str) -> float:
    return float(str(record.get(field) or 0).upper().replace("D", "E"))  # Fortran writes 1D-3


def _ratio(row: Row) -> complex:
    return cmath.rect(row["tap"] or 1, math.radians(row["shift"]))
