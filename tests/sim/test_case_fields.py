"""No field of a raw file is lost in silence, in any version. The layouts here are typed from PSS/E's own headings."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from gridbench.core.errors import BadInput
from gridbench.sim.plants.grid.cases.comparison import remarks_for_a_run
from gridbench.sim.plants.grid.cases.power_flow import power_flow
from gridbench.sim.plants.grid.cases.reading import read_case

OWNERS = "o1=1 f1=1 o2=0 f2=1 o3=0 f3=1 o4=0 f4=1"


def ratings(prefix=""):
    return " ".join(f"{'' if number <= 3 else '34+:'}{prefix}rate{number}=90" for number in range(1, 13))


def each(suffix, fields):
    return re.sub("=", f"{suffix}=", fields)


def bus(number, kind, kv=138):
    return [f"ibus={number} name='A' baskv={kv} ide={kind} area=1 zone=1 owner=1 vm=1.0 va=-1.0 nvhi=1.1 nvlo=0.9"]


def generator(number, mw, most, least, wmod=0, remote=0):
    return [
        f"ibus={number} machid='1' pg={mw} qg=2.0 qt={most} qb={least} vs=1.02 ireg={remote} 35:nreg=0 mbase=120.0 "
        f"zr=0.002 zx=0.25 rt=0.0 xt=0.0 gtap=1.0 stat=1 rmpct=100.0 pt=110.0 pb=0.0 35:baslod=0 {OWNERS} wmod={wmod} "
        "wpf=0.95 34:nreg=0"
    ]


def line(near, far):
    return [
        f"ibus={near} jbus={far} ckt='1' rpu=0.01 xpu=0.06 bpu=0.02 34+:name='A' {ratings()} gi=0.0 bi=0.0 gj=0.0 "
        f"bj=0.0 stat=1 met=1 len=9.0 {OWNERS}"
    ]


def winding(number, kv, table):
    control = "cod=1 cont=0 35:node=0 rma=1.1 rmi=0.9 vma=1.1 vmi=0.9 ntp=33"
    rest = f"{control} tab={table} cr=0.0 cx=0.0 cnxa=0.0 34:node=0"
    return f"{each(number, f'windv=0.98 nomv={kv} ang=0.0')} {ratings(f'wdg{number}')} {each(number, rest)}"


def transformer(buses):
    return f"{buses} ckt='1' cw=3 cz=2 cm=2 mag1=9000.0 mag2=0.004 nmet=2 name='A' stat=1 {OWNERS} vecgrp='A'"


def bridge(end, number, tap):
    return each(
        end,
        f"ip={number} nb=1 anmx=25.0 anmn=12.0 rc=0.1 xc=10.0 ebas=138.0 tr=1.4 tap={tap} tmx=1.5 tmn=0.5 stp=0.01 "
        "ic=0 35:nd=0 if=0 it=0 id='1' xcap=0.0 34:nd=0",
    )


def converter(end, fields):
    rest = "aloss=90.0 bloss=1.0 minloss=0.0 smax=0.0 imax=0.0 pwf=1.0 maxq=80.0 minq=-80.0 vsreg=0"
    return each(end, f"{fields} {rest} 35:nreg=0 rmpct=100.0 34:nreg=0")


# Each section's records, as lines of fields. "34+:" marks a field of versions 34 and 35, and "35:" one of 35 alone.
GRID = {
    "caseid": [["ic=0 sbase=100.0 rev=0 xfrrat=0 nxfrat=1 basfrq=50.0"]],
    "34+:general": [],
    "bus": [bus(1, 3), bus(2, 2), bus(3, 1), bus(4, 1, 34), bus(5, 1, 20), bus(6, 2), bus(7, 2), bus(8, 1), bus(9, 1)],
    "load": [
        [
            "ibus=4 loadid='1' stat=1 area=1 zone=1 pl=40.0 ql=10.0 ip=0.0 iq=0.0 yp=0.0 yq=0.0 owner=1 scale=1 "
            "intrpt=0 34+:dgenp=0.0 34+:dgenq=0.0 34+:dgenm=1"
        ],
        ["ibus=3 loadid='1' stat=1 area=1 zone=1 pl=90.0 ql=20.0"],
    ],
    "fixshunt": [["ibus=3 shntid='1' stat=1 gl=1.0 bl=5.0"]],
    "generator": [
        generator(1, 50.0, 99.0, -99.0),
        generator(2, 40.0, 3.0, -3.0),
        generator(6, 20.0, 99.0, -99.0, wmod=3),
        generator(7, 20.0, 99.0, -99.0, remote=3),
    ],
    "acline": [line(1, 2), line(1, 3), line(2, 3), line(3, 6), line(3, 7), line(3, 8), line(2, 9)],
    "34+:sysswd": [],
    "transformer": [
        [
            transformer("ibus=3 jbus=4 kbus=0"),
            "r1_2=0.01 x1_2=0.1 sbase1_2=60.0",
            winding(1, 140.0, 1),
            "windv2=1.01 nomv2=33.0",
        ],
        [
            transformer("ibus=2 jbus=4 kbus=5") + " 35:zcod=0",
            "r1_2=0.01 x1_2=0.1 sbase1_2=60.0 r2_3=0.01 x2_3=0.12 sbase2_3=50.0 r3_1=0.01 x3_1=0.13 sbase3_1=40.0 "
            "vmstar=1.0 anstar=0.0",
            *(winding(number, kv, 0) for number, kv in ((1, 140.0), (2, 33.0), (3, 21.0))),
        ],
    ],
    "area": [["iarea=1 isw=0 pdes=0.0 ptol=10.0 arname='A'"]],
    "twotermdc": [
        [
            "name='A' mdc=1 rdc=5.0 setvl=30.0 vschd=250.0 vcmod=0.0 rcomp=1.0 delti=0.0 met='I' dcvmin=0.0 cccitmx=20",
            bridge("r", 1, 0.98),
            bridge("i", 3, 0.98),
        ]
    ],
    "vscdc": [
        [
            f"name='A' mdc=1 rdc=0.7 {OWNERS}",
            converter(1, "ibus=8 type=1 mode=1 dcset=100.0 acset=1.0"),
            converter(2, "ibus=2 type=2 mode=2 dcset=10.0 acset=0.9"),
        ]
    ],
    "impcor": [["itable=1 t1=0.9 re1=1.4 34+:im1=0.0 t2=1.1 re2=0.8 34+:im2=0.0"]],
    "ntermdc": [],
    "msline": [],
    "zone": [],
    "iatrans": [],
    "owner": [],
    "facts": [
        [
            "name='A' ibus=9 jbus=0 mode=1 pdes=0.0 qdes=0.0 vset=1.05 shmx=10.0 trmx=0.0 vtmn=0.9 vtmx=1.1 vsmx=1.0 "
            "imx=0.0 linx=0.05 rmpct=100.0 owner=1 set1=0.0 set2=0.0 vsref=0 fcreg=0"
        ]
    ],
    "swshunt": [
        [
            "ibus=4 35:shntid='1' modsw=1 adjm=0 stat=1 vswhi=1.05 vswlo=0.95 swreg=0 35:nreg=0 rmpct=100.0 "
            "rmidnt='A' binit=5.0 35:s1=1 n1=2 b1=5.0"
        ]
    ],
    "gne": [],
    "indmach": [["ibus=3 imid='1' stat=0"]],
}
CANNOT_MATTER = {
    "names and groups": r".*\.(name|\w*id|ckt|vecgrp|area|zone|owner|[of]\d|n?met|len|scale|intrpt|rmidnt|id[ri])",
    "ratings, and limits that no power flow heeds": r".*\.(\w*rate\d+|xfrrat|nxfrat|nvhi|nvlo|pb|baslod)",
    "nodes within a bus": r".*\.(nreg\d?|node\d|nd[ri])",
    "where the search starts": r"transformer\.(vmstar|anstar)|generator\.qg",
    "interchange control, which PSS/E leaves off": r"area\..*",
    "the steps and fallbacks of a DC line's control": r"twotermdc\.(delti|dcvmin|cccitmx|stp.|tm[nx].|it[ri])",
}
# A field of a part that a remark names as a whole, with words of that remark.
NAMED = {
    r"transformer\.(cod|cont|rma|rmi|vma|vmi|ntp|cr|cx|cnxa)\d": "whatever its control (COD)",
    r"swshunt\.(modsw|adjm|vswhi|vswlo|swreg|rmpct|s1|n1|b1)": "whatever its control (MODSW)",
    r"\w+\.rmpct\d?": "In place of remote regulation",
}
# A field that matters only beside another's value, with the changes that make it matter.
ONLY_WITH = {
    r"load\.dgenm": {"load.dgenp": "5.0"},
    r"vscdc\.pwf.": {"vscdc.smax1": "50.0"},
    r"vscdc\.(maxq2|minq2|vsreg2)": {"vscdc.mode2": "1", "vscdc.acset2": "1.0"},
    r"facts\.(pdes|qdes|trmx|vtmn|vtmx|vsmx|imx|linx|set.|vsref)": {"facts.jbus": "3"},
}


def fields_of(text, version):
    fields = {}
    for word in text.split():
        versions, _, field = word.rpartition(":")
        if versions in ("", str(version)) or (versions == "34+" and version >= 34):
            name, value = field.split("=")
            fields[name] = str(version) if name == "rev" else value
    return fields


def records_of(version):
    return {
        section.removeprefix("34+:"): [[fields_of(text, version) for text in record] for record in records]
        for section, records in GRID.items()
        if version >= 34 or not section.startswith("34+:")
    }


def as_raw(sections):
    lines = []
    for section, records in sections.items():
        lines += [", ".join(fields.values()) for record in records for fields in record]
        lines += ["A title", ""] if section == "caseid" else ["0"]
    Path("grid.raw").write_text("\n".join([*lines, "Q"]))
    return Path("grid.raw")


def as_rawx(sections):
    network = {}
    for section, records in sections.items():
        rows = [{name: value for fields in record for name, value in fields.items()} for record in records]
        if section == "impcor":
            rows = [{"itable": "1", "tap": rows[0][f"t{n}"], "refact": rows[0][f"re{n}"]} for n in (1, 2)]
        names = list(dict.fromkeys(name for row in rows for name in row))
        data = [[json.loads(row.get(name, "null").replace("'", '"')) for name in names] for row in rows]
        network[section] = {"fields": names, "data": data[0] if section == "caseid" else data}
    Path("grid.rawx").write_text(json.dumps({"network": network}))
    return Path("grid.rawx")


def outcome(path):
    """The numbers from which a run starts, and its remarks. A refusal is as loud as a remark."""
    Path("grid.dyr").write_text("2 'GENCLS' 1 4 1 /")
    try:
        case = read_case(path, Path("grid.dyr"))
    except BadInput as error:
        return np.zeros(0), [str(error)]
    flow = power_flow(case)
    machines = [one.machine.impedance_pu / one.rating_pu for one in case.generators if one.machine]
    others = [case.nominal_hz, *(bus.base_kv for bus in case.buses), *(one.rating_pu for one in case.generators)]
    return np.r_[flow.voltage_pu, flow.generated_pu, machines, others], remarks_for_a_run(case, flow)


def differs(one, other):
    return one[1] != other[1] or one[0].shape != other[0].shape or np.abs(one[0] - other[0]).max() > 1e-8


def other_values(value, rng):
    """A limit or a set point may have to move far, and either way, before it counts."""
    if value.startswith("'"):
        return ["'B'"]
    if "." not in value:
        return [str(number) for number in (int(value) + 1, 0, 3) if number != int(value)]
    near = float(value) * rng.uniform(1.01, 1.04) or rng.uniform(0.01, 0.05)
    return [f"{number:.5f}" for number in (near, near * 0.8, near * 3, near * 30, 0, -near, 999)]


@pytest.mark.parametrize("version", [33, 35])
def test_a_change_of_any_field_alters_the_solution_or_is_named_or_cannot_matter(version):
    rng, sections = np.random.default_rng(version), records_of(version)
    holders = {}
    for section, records in sections.items():
        for fields in (fields for record in records for fields in record):
            for name in fields:
                holders.setdefault(f"{section}.{name}", []).append(fields)

    def set_first(changes):
        before = {key: holders[key][0][key.partition(".")[2]] for key in changes}
        for key, value in changes.items():
            holders[key][0][key.partition(".")[2]] = value
        return before

    def has_effect(key, usual):
        name = key.partition(".")[2]
        for fields in holders[key]:
            old = fields[name]
            for fields[name] in other_values(old, rng):
                changed = outcome(as_raw(sections))
                fields[name] = old
                is_refused_for_its_size = "." in old and not changed[0].size
                if differs(changed, usual) and not is_refused_for_its_size:
                    return True
        return False

    usual, lost = outcome(as_raw(sections)), []
    assert usual[0].size, usual[1]
    for key in sorted(holders.keys() - {"caseid.rev", "caseid.basfrq", "indmach.ibus"}):
        is_named = any(re.fullmatch(keys, key) and words in str(usual[1]) for keys, words in NAMED.items())
        if is_named or any(re.fullmatch(keys, key) for keys in CANNOT_MATTER.values()):
            continue
        needed = next((changes for keys, changes in ONLY_WITH.items() if re.fullmatch(keys, key)), {})
        before = set_first(needed)
        ready = outcome(as_raw(sections)) if needed else usual
        is_named = any("Ignored" in remark and remark not in usual[1] for remark in ready[1])
        if not (is_named or has_effect(key, ready)):
            lost.append(key)
        set_first(before)
    assert not lost, ", ".join(lost)


def test_every_version_and_rawx_give_one_solution():
    first, *others = (outcome(as_raw(records_of(version))) for version in (32, 33, 34, 35))
    assert first[0].size, first[1]
    assert not any(differs(first, other) for other in (*others, outcome(as_rawx(records_of(35)))))
