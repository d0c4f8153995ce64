"""A grid's case in words."""

from typing import Any

from rich.console import Console

from gridbench.cli.output.tables import table

MODES_SHOWN = 12


def print_case(console: Console, case: dict[str, Any]) -> None:
    console.print(case["about"], style="bold")
    console.print(
        f"{case['buses']} buses, {case['branches']} branches, {case['machines']} machines and {case['inverters']} "
        f"inverters, at {case['frequency_hz']:g} Hz on {case['base_mva']:g} MVA.\n"
    )
    _print_registers(console, case["registers"])
    _print_power_flow(console, case)
    _print_modes(console, case)
    for title in ("assumed", "simplified", "ignored"):
        console.print(f"\n{title.capitalize()}:" + ("" if case[title] else " nothing."), style="bold")
        for sentence in case[title]:
            console.print(f"- {sentence}")


def _print_registers(console: Console, layout: dict[str, Any]) -> None:
    from gridbench.core.streams import sensor_of

    sensors: dict[str, list[str]] = {}
    for name, point in layout["points"].items():
        sensors.setdefault(sensor_of(name), []).append(f"{point['address']} {name} ({point['unit']})")
    console.print("Its Modbus input registers, each the first of a float32:")
    for registers in sensors.values():
        console.print("  " + ", ".join(registers), soft_wrap=True)
    console.print(f"  {layout['truth']['address']} is the true label's place among those that --json lists.\n")


def _print_power_flow(console: Console, case: dict[str, Any]) -> None:
    def shown(value: float | None, form: str) -> str:
        return "-" if value is None else format(value, form)

    flow = case["power_flow"]
    rows = [
        (
            name,
            one["kind"].replace("_", " "),
            *(shown(one[key], ",.5g") for key in ("mva", "mw", "mvar", "inertia_s")),
            shown(one["droop"], ".1%"),
        )
        for name, one in case["generators"].items()
    ]
    console.print(table(["Generator", "Kind", "MVA", "MW", "Mvar", "H (s)", "Droop"], rows, 2))
    voltages = {number: bus["voltage_pu"] for number, bus in flow["buses"].items()}
    lowest, highest = min(voltages, key=voltages.__getitem__), max(voltages, key=voltages.__getitem__)
    console.print(
        f"\nThe power flow carries {flow['load_mw']:,.6g} MW of load, with {flow['losses_mw']:,.5g} MW of losses. "
        f"Voltages run from {voltages[lowest]:.4f} pu at bus {lowest} to {voltages[highest]:.4f} pu at bus {highest}."
    )
    if flow["shunts_mw"]:
        console.print(f"Shunts draw a further {flow['shunts_mw']:,.5g} MW.")
    if limited := flow["at_reactive_limit"]:
        console.print(f"Buses at a limit of their reactive power: {', '.join(map(str, limited))}.")
    if stored := flow["stored"]:
        agreed = f"It agrees with the voltages stored in the file, to {stored['largest_difference_pu']:.6f} pu."
        console.print(" ".join(stored["remarks"]) or agreed, style="yellow" if stored["remarks"] else None)
    if parallel := [f"{line} ({count})" for line, count in case["lines"].items() if count > 1]:
        console.print(f"Parallel circuits: {', '.join(parallel)}.")


def _print_modes(console: Console, case: dict[str, Any]) -> None:
    modes = [f"{hz:.3f} Hz ({share:.1%})" for hz, share in zip(case["modes_hz"], case["modes_damping"], strict=True)]
    more = f", and {len(modes) - MODES_SHOWN} faster ones" if len(modes) > MODES_SHOWN else ""
    console.print(f"Modes in the fast engine, with their damping: {', '.join(modes[:MODES_SHOWN]) or 'none'}{more}.")
    if not case["stable"]:
        console.print("It is unstable in the fast engine: its machines will lose step with no event.", style="red")
