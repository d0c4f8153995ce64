"""The fields of PSS/E's records, in the order of each version, under the names that a rawx file gives them."""

from functools import cache

# Each section's name in a rawx file, and in the comments of a raw file.
SECTIONS = {
    "general": "SYSTEM-WIDE",
    "bus": "BUS",
    "load": "LOAD",
    "fixshunt": "FIXED SHUNT",
    "generator": "GENERATOR",
    "acline": "BRANCH",
    "sysswd": "SYSTEM SWITCHING DEVICE",
    "transformer": "TRANSFORMER",
    "area": "AREA",
    "twotermdc": "TWO-TERMINAL DC",
    "vscdc": "VSC DC LINE",
    "impcor": "IMPEDANCE CORRECTION",
    "ntermdc": "MULTI-TERMINAL DC",
    "msline": "MULTI-SECTION LINE",
    "zone": "ZONE",
    "iatrans": "INTER-AREA TRANSFER",
    "owner": "OWNER",
    "facts": "FACTS DEVICE",
    "swshunt": "SWITCHED SHUNT",
    "gne": "GNE DEVICE",
    "indmach": "INDUCTION MACHINE",
    "sub": "SUBSTATION",
}
SINCE_VERSION_34 = ("general", "sysswd", "sub")

_OWNERS = "o1 f1 o2 f2 o3 f3 o4 f4"


@cache
def layout(section: str, version: int) -> list[list[str]]:
    """The fields on each line of a record, as far as the last one that is read."""

    def since(first_version: int, fields: str) -> str:
        return fields if version >= first_version else ""

    def ratings(prefix: str) -> str:
        return " ".join(f"{prefix}rate{number}" for number in range(1, 13 if version >= 34 else 4))

    def numbered(fields: str, suffix: str) -> str:
        return " ".join(field + suffix for field in fields.split())

    def winding(number: str) -> str:
        control = f"cod cont {since(35, 'node')} rma rmi vma vmi ntp tab"
        return f"{numbered('windv nomv ang', number)} {ratings(f'wdg{number}')} {numbered(control, number)}"

    bridge = f"ip nb anmx anmn rc xc ebas tr tap tmx tmn stp ic {since(35, 'nd')} if it id xcap"
    converter = "ibus type mode dcset acset aloss bloss minloss smax imax pwf maxq minq vsreg"
    lines = {
        "caseid": ["ic sbase rev xfrrat nxfrat basfrq"],
        "bus": ["ibus name baskv ide area zone owner vm va"],
        "load": [f"ibus loadid stat area zone pl ql ip iq yp yq owner scale intrpt {since(34, 'dgenp dgenq dgenm')}"],
        "fixshunt": ["ibus shntid stat gl bl"],
        "generator": [
            f"ibus machid pg qg qt qb vs ireg {since(35, 'nreg')} mbase zr zx rt xt gtap stat rmpct pt pb "
            f"{since(35, 'baslod')} {_OWNERS} wmod wpf"
        ],
        "acline": [f"ibus jbus ckt rpu xpu bpu {since(34, 'name')} {ratings('')} gi bi gj bj stat"],
        "sysswd": [f"ibus jbus ckt xpu {ratings('')} stat"],
        "transformer": [
            f"ibus jbus kbus ckt cw cz cm mag1 mag2 nmet name stat {_OWNERS} vecgrp zcod",
            "r1_2 x1_2 sbase1_2 r2_3 x2_3 sbase2_3 r3_1 x3_1 sbase3_1 vmstar anstar",
            *map(winding, "123"),
        ],
        "twotermdc": ["name mdc rdc setvl vschd vcmod rcomp", numbered(bridge, "r"), numbered(bridge, "i")],
        "vscdc": ["name mdc rdc", numbered(converter, "1"), numbered(converter, "2")],
        "ntermdc": ["name nconv ndcbs ndcln mdc"],
        "facts": [
            "name ibus jbus mode pdes qdes vset shmx trmx vtmn vtmx vsmx imx linx rmpct owner set1 set2 vsref fcreg"
        ],
        "swshunt": [
            f"ibus {since(35, 'shntid')} modsw adjm stat vswhi vswlo swreg {since(35, 'nreg')} rmpct rmidnt binit"
        ],
        "gne": ["name model nterm"],
        "indmach": ["ibus imid stat"],
    }
    return [line.split() for line in lines.get(section, [""])]
