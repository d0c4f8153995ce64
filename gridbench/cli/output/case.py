"""A grid's case in words."""

from typing import Any

from rich.console import Console

from gridbench.cli.output.tables import MORE_WITH_ALL, table
from gridbench.core.words import counted, listed_briefly

MODES_SHOWN, GENERATORS_SHOWN, NAMES_SHOWN = 6, 10, 12


def print_case(console: Console, case: dict[str, Any], everything: bool = False, registers: bool = False) -> None:
    console.print(case["about"], style="bold")
    console.print(
        f"{case['buses']} buses, {case['branches']} branches, {case['machines']} machines and {case['inverters']} "
        f"inverters, at {case['frequency_hz']:g} Hz on {case['base_mva']:g} MVA."
    )
    _print_power_flow(console, case, everything)
    _print_stability(console, case, everything)
    for title in ("assumed", "simplified", "ignored"):
        console.print(f"\n{title.capitalize()}:" + ("" if case[title] else " nothing."), style="bold")
        for sentence in case[title]:
            console.print(f"- {sentence}")
    _print_generators(console, case["generators"], everything)
    if registers or everything:
        _print_registers(console, case["registers"])
    else:
        channels = counted(len(case["registers"]["points"]), "channel")
        console.print(f"\nIt has {channels}. --registers lists them, with their Modbus registers.")


def _print_registers(console: Console, layout: dict[str, Any]) -> None:
    from gridbench.core.streams import sensor_of

    sensors: dict[str, list[str]] = {}
    for name, point in layout["points"].items():
        sensors.setdefault(sensor_of(name), []).append(f"{point['address']} {name} ({point['unit']})")
    console.print("\nIts Modbus input registers, each the first of a float32:")
    for registers in sensors.values():
        console.print("  " + ", ".join(registers), soft_wrap=True)
    console.print(f"  {layout['truth']['address']} is the true label's place among those that --json lists.")


def _print_generators(console: Console, generators: dict[str, Any], everything: bool) -> None:
    def shown(value: float | None, form: str) -> str:
        return "-" if value is None else format(value, form)

    names = list(generators)
    if not everything and len(names) > GENERATORS_SHOWN:
        names = sorted(names, key=lambda name: -generators[name]["mw"])[:GENERATORS_SHOWN]
    rows = [
        (
            name,
            generators[name]["kind"].replace("_", " "),
            *(shown(generators[name][key], ",.5g") for key in ("mva", "mw", "mvar", "inertia_s")),
            shown(generators[name]["droop"], ".1%"),
        )
        for name in names
    ]
    console.print("", table(["Generator", "Kind", "MVA", "MW", "Mvar", "H (s)", "Droop"], rows, 2))
    if left_out := len(generators) - len(names):
        console.print(f"Those give the most power, and there are {left_out:,} more. {MORE_WITH_ALL}")


def _print_power_flow(console: Console, case: dict[str, Any], everything: bool) -> None:
    def some(names: list[str]) -> str:
        return listed_briefly(names, len(names) if everything else NAMES_SHOWN)

    flow = case["power_flow"]
    voltages = {number: bus["voltage_pu"] for number, bus in flow["buses"].items()}
    lowest, highest = min(voltages, key=voltages.__getitem__), max(voltages, key=voltages.__getitem__)
    console.print(
        f"The power flow solves, with {flow['load_mw']:,.6g} MW of load and {flow['losses_mw']:,.5g} MW of losses. "
        f"Voltages run from {voltages[lowest]:.4f} pu at bus {lowest} to {voltages[highest]:.4f} pu at bus {highest}."
    )
    if flow["shunts_mw"]:
        console.print(f"Shunts draw a further {flow['shunts_mw']:,.5g} MW.")
    if limited := flow["at_reactive_limit"]:
        console.print(f"Buses at a limit of their reactive power: {some(list(map(str, limited)))}.")
    if stored := flow["stored"]:
        agreed = f"It agrees with the voltages stored in the file, to {stored['largest_difference_pu']:.6f} pu."
        console.print(" ".join(stored["remarks"]) or agreed, style="yellow" if stored["remarks"] else None)
    if parallel := [f"{line} ({count})" for line, count in case["lines"].items() if count > 1]:
        console.print(f"Parallel circuits: {some(parallel)}.")


def _print_stability(console: Console, case: dict[str, Any], everything: bool) -> None:
    if case["stable"]:
        console.print("It is stable in the fast engine.")
    else:
        console.print("It is unstable in the fast engine: its machines will lose step with no event.", style="red")
    modes = [f"{hz:.3f} Hz ({share:.1%})" for hz, share in zip(case["modes_hz"], case["modes_damping"], strict=True)]
    shown = modes if everything else modes[:MODES_SHOWN]
    more = f", and {len(modes) - len(shown)} faster ones" if len(modes) > len(shown) else ""
    console.print(f"Its swing modes, with their damping: {', '.join(shown) or 'none'}{more}.")
