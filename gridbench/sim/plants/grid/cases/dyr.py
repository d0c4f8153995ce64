"""PSS/E dyr files, and the classical machines that stand for their models in the fast engine."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gridbench.core.errors import BadInput
from gridbench.sim.plants.grid.cases import typical
from gridbench.sim.plants.grid.cases.case import (
    FAST_ENGINE,
    Case,
    DyrRecord,
    Generator,
    Governor,
    Machine,
    buses_in_words,
    listed,
)
from gridbench.sim.plants.grid.cases.record import LARGEST, as_number, read_text

CLASSICAL, TGOV1 = "GENCLS", "TGOV1"
_WORD = re.compile(r"""'[^']*'|"[^"]*"|/|[^\s,'"/]+""")


class _Places(NamedTuple):
    """Among a machine's constants. Its damping follows its inertia."""

    constants: int
    inertia: int
    transient_reactance: int | None


_ROUND_ROTOR, _SALIENT_POLE = _Places(14, 4, 8), _Places(12, 3, 7)
MACHINES = {
    CLASSICAL: _Places(2, 0, None),
    "GENROU": _ROUND_ROTOR,
    "GENROE": _ROUND_ROTOR,
    "GENSAL": _SALIENT_POLE,
    "GENSAE": _SALIENT_POLE,
    **dict.fromkeys(("GENTPJ1", "GENTPJU1", "GENTPF1"), _ROUND_ROTOR._replace(constants=15)),
}
INVERTERS = (
    *("REGCA1", "REGCAU1", "REGCB1", "REGCBU1", "REGCC1", "REGCCU1", "DERA1", "DERAU1", "PVGU1"),
    *("WT3G1", "WT3G2", "WT3G2U", "WT4G1", "WT4G2", "GEWTG1", "GEWTG2", "GEWTGCU1"),
)
USER_MODEL = "USRMDL"
USER_HEADING = 7  # its name, two codes of its kind, and the counts of its integers, constants, states and variables
RENEWABLE_GENERATOR = "101"  # the first of those codes
DROOP_PLACES = {TGOV1: 0, "HYGOV": 0, "GAST": 0, "GGOV1": 2}
GAIN_PLACES = {"IEEEG1": 2, "IEESGO": 6}  # a gain is one over the droop
GOVERNORS = DROOP_PLACES | GAIN_PLACES


def read_records(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each record's first line and its words. A slash ends a record, and the rest of that line is a comment."""
    words: list[str] = []
    first = 0
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        for word in [] if line.lstrip().startswith("@!") else _WORD.findall(line):
            if word == "/":
                if words:
                    yield first, words
                words = []
                break
            first = first if words else number
            words.append(word.strip("'\" "))
    if words:
        raise BadInput(f"{path}, line {first}: this record has no / at its end")


def with_dynamics(case: Case, path: Path) -> Case:
    return _DyrReader(case, path).case()


class _DyrReader:
    def __init__(self, case: Case, path: Path) -> None:
        self._case, self._path = case, path
        self._simplified: defaultdict[str, list[int]] = defaultdict(list)  # each sentence, with its buses
        self._ignored: defaultdict[str, list[int]] = defaultdict(list)
        self._assumed: defaultdict[str, list[int]] = defaultdict(list)
        self._inverters = set(INVERTERS)  # with the user's own models that call themselves so

    def case(self) -> Case:
        records = self._records_of_generators()
        if not records:
            raise BadInput(f"{self._path}: it has no record of a generator of {self._case.origin}")
        generators = [self._described(one, records[one.bus, one.unit_id]) for one in self._case.generators]
        remarks = self._case.remarks
        for sentences, found in (
            (remarks.assumed, self._assumed),
            (remarks.simplified, self._simplified),
            (remarks.ignored, self._ignored),
        ):
            sentences += [f"{text}: {buses_in_words(buses)}." for text, buses in found.items()]
        return replace(self._case, generators=tuple(generators))

    def _records_of_generators(self) -> defaultdict[tuple[int, str], list[DyrRecord]]:
        case = self._case
        units = Counter((generator.bus, generator.unit_id) for generator in case.generators)
        records: defaultdict[tuple[int, str], list[DyrRecord]] = defaultdict(list)
        others = []
        for line, words in read_records(self._path):
            if len(words) < 3:
                raise BadInput(f"{self._path}, line {line}: a record needs a bus, a model and an ID")
            if not words[0].isdecimal():
                others.append(words[1])
                continue
            record = DyrRecord(int(words[0]), words[1].upper(), words[2].upper(), tuple(words[3:]), line)
            if record.model == USER_MODEL:
                record = self._as_the_model_it_names(record)
            unit = record.bus, record.unit_id
            if units[unit] > 1:
                cause = f"{case.origin} has {units[unit]} generators there with the ID {record.unit_id!r}"
                raise self._error(record, cause)
            if unit in units:
                records[unit].append(record)
            elif unit in case.idle_units:
                self._ignored["The models of generators that are out of service"].append(record.bus)
            elif record.model in (*MACHINES, *self._inverters, *GOVERNORS):
                there = listed(repr(unit_id) for bus, unit_id in sorted(units) if bus == record.bus)
                found = f"has only {there} there" if there else "has no generator there"
                raise self._error(record, f"it names machine {record.unit_id!r}, but {case.origin} {found}")
            else:
                others.append(record.model)
        if others:
            case.remarks.ignored.append(f"Records that belong to no generator: {listed(others)}.")
        return records

    def _as_the_model_it_names(self, record: DyrRecord) -> DyrRecord:
        if len(record.constants) < USER_HEADING:
            raise self._error(record, "it needs a model's name and six whole numbers ahead of its constants")
        model, kind = record.constants[0].upper(), record.constants[1]
        if kind == RENEWABLE_GENERATOR:
            self._inverters.add(model)
        return record._replace(model=model, constants=record.constants[USER_HEADING:])

    def _described(self, generator: Generator, records: list[DyrRecord]) -> Generator:
        sources = [record for record in records if record.model in (*MACHINES, *self._inverters)]
        governors = [record for record in records if record.model in GOVERNORS]
        for first, *more in filter(None, (sources, governors)):
            if more:
                raise self._error(more[0], f"this machine already has the {first.model} of line {first.line}")
        records = self._without_duplicates(records)
        if not sources or sources[0].model in self._inverters:
            for record in records:
                if record not in sources:
                    self._ignored[f"{record.model}, in both engines"].append(record.bus)
            if not sources:
                return generator
            self._simplified[f"{sources[0].model} is a grid-following inverter of constant power"].append(generator.bus)
            return replace(generator, kind="grid_following")
        for record in records:
            if record not in sources + governors:
                self._ignored[f"{record.model}, in {FAST_ENGINE}"].append(record.bus)
        machine = self._machine(generator, sources[0])
        changed = {sources[0]: self._with_step_up(sources[0], generator.step_up_pu.imag)}
        if governors:
            changed[governors[0]] = self._with_a_droop(governors[0])
            machine = replace(machine, governor=self._governor(changed[governors[0]]))
        return replace(
            generator,
            machine=replace(machine, impedance_pu=machine.impedance_pu + generator.step_up_pu),
            rating_pu=generator.rating_pu or 1.0,
            records=tuple(changed.get(record, record) for record in records),
            places=(*generator.places, *(f"{self._path}, line {record.line}" for record in changed)),
        )

    def _without_duplicates(self, records: list[DyrRecord]) -> list[DyrRecord]:
        last = {record.model: record for record in records}
        for record in records:
            if record is not last[record.model]:
                sentence = (
                    f"The {record.model} of line {record.line}, of which line {last[record.model].line} is a duplicate"
                )
                self._ignored[sentence].append(record.bus)
        return list(last.values())

    def _with_step_up(self, record: DyrRecord, reactance_pu: float) -> DyrRecord:
        """A reactance in series adds to all of a machine's, which lie between its damping and its saturation."""
        if not reactance_pu:
            return record
        places, constants = MACHINES[record.model], list(record.constants)
        for place in range(places.inertia + 2, places.constants - 2):
            constants[place] = repr(as_number(constants[place]) + reactance_pu)
        return record._replace(constants=tuple(constants))

    def _with_a_droop(self, record: DyrRecord) -> DyrRecord:
        """Neither engine has an isochronous governor."""
        if record.model not in DROOP_PLACES:
            return record
        place = DROOP_PLACES[record.model]
        numbers = self._numbers(record, 7 if record.model == TGOV1 else place + 1)
        has_no_feedback = record.model == "GGOV1" and numbers[0] == 0
        if numbers[place] != 0 and not has_no_feedback:
            return record
        droop = numbers[place] or Governor.droop
        sentence = f"A droop of {droop:.1%} in both engines, for a {record.model} that has none and is isochronous"
        self._assumed[sentence].append(record.bus)
        return record._replace(constants=(*record.constants[:place], repr(droop), *record.constants[place + 1 :]))

    def _machine(self, generator: Generator, record: DyrRecord) -> Machine:
        places = MACHINES[record.model]
        numbers = self._numbers(record, places.constants)
        inertia_s, damping_pu = numbers[places.inertia : places.inertia + 2]
        if inertia_s < 0 or (inertia_s == 0 and record.model != CLASSICAL):
            raise self._error(record, f"its inertia is {inertia_s:g} s, and must be above 0")
        if places.transient_reactance is None:
            return self._classical(generator, inertia_s, damping_pu)
        reactance_pu = numbers[places.transient_reactance]
        if reactance_pu <= 0:
            raise self._error(record, f"its transient reactance is {reactance_pu:g} pu, and must be above 0")
        self._simplified[
            f"In {FAST_ENGINE}, {record.model} is a constant voltage behind its transient reactance, with a damping "
            "of D = H against its island's mean speed"
        ].append(record.bus)
        impedance_pu = complex(generator.source_impedance_pu.real, reactance_pu)
        return Machine(inertia_s, impedance_pu, damping_pu, damper_pu=typical.damping_pu(inertia_s))

    def _classical(self, generator: Generator, inertia_s: float, damping_pu: float) -> Machine:
        impedance_pu = generator.source_impedance_pu
        if impedance_pu.imag <= 0:
            impedance_pu = typical.IMPEDANCE_PU
            self._assumed[f"A transient reactance of {impedance_pu.imag:g} pu"].append(generator.bus)
        if inertia_s == 0:  # the format's word for an infinite bus
            return typical.infinite_bus(impedance_pu)
        if damping_pu == 0:
            sentence = f"In {FAST_ENGINE}, a GENCLS with no damping gets D = H against its island's mean speed"
            self._assumed[sentence].append(generator.bus)
            return Machine(inertia_s, impedance_pu, damper_pu=typical.damping_pu(inertia_s))
        return Machine(inertia_s, impedance_pu, damping_pu)

    def _governor(self, record: DyrRecord) -> Governor | None:
        place = GOVERNORS[record.model]
        numbers = self._numbers(record, 7 if record.model == TGOV1 else place + 1)
        if numbers[place] == 0 and record.model in GAIN_PLACES:  # it is blocked
            return None
        if numbers[place] <= 0:
            raise self._error(record, f"its droop or gain is {numbers[place]:g}, and must be above 0")
        if record.model == TGOV1:
            droop, valve_s, most_pu, least_pu, lead_s, lag_s, damping_pu = numbers
            return Governor(droop, valve_s, lead_s, lag_s, least_pu, most_pu, damping_pu)
        sentence = f"In {FAST_ENGINE}, {record.model} keeps its droop, and has a typical turbine's lags and limits"
        self._simplified[sentence].append(record.bus)
        return Governor(1 / numbers[place] if record.model in GAIN_PLACES else numbers[place])

    def _numbers(self, record: DyrRecord, count: int) -> list[float]:
        if len(record.constants) < count:
            raise self._error(record, f"it needs {count} constants, and has {len(record.constants)}")
        if record.model in (CLASSICAL, TGOV1, "GENROU", "GENSAL") and len(record.constants) > count:
            raise self._error(record, f"it takes {count} constants, and has {len(record.constants)}; is a / missing?")
        numbers = [as_number(word) for word in record.constants[:count]]
        for word, number in zip(record.constants, numbers, strict=False):
            if not abs(number) <= LARGEST:
                raise self._error(record, f"{word!r} is not a number, or is far too large")
        return numbers

    def _error(self, record: DyrRecord, cause: str) -> BadInput:
        return BadInput(f"{self._path}, line {record.line}: {record.model} at bus {record.bus}: {cause}")
