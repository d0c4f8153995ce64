"""Which settings stand on which page. `make docs` writes the pages."""

import sys
from pathlib import Path

from gridbench.attack_injector.attack import Attack
from gridbench.attack_injector.attacks.registry import ATTACKS
from gridbench.bench.files.actions import ActionSettings
from gridbench.bench.files.bench_file import BenchSettings
from gridbench.bench.files.drill_file import DrillSettings
from gridbench.bench.files.schemas import built_in_events
from gridbench.campaigns.campaign import CampaignSettings
from gridbench.campaigns.inputs import Uncertain
from gridbench.cli.reference.page import SettingsPage
from gridbench.core.sent_steps import SENT_STEPS
from gridbench.core.steps import Event, Step
from gridbench.core.words import listed
from gridbench.links.link import LinkSettings
from gridbench.links.registry import LABELLERS, SOURCES
from gridbench.models.detectors.own.settings import OwnSettings
from gridbench.sim.plants.description import Emulation
from gridbench.sim.plants.grid.cases.own_form import CaseForm
from gridbench.sim.plants.registry import PLANTS
from gridbench.wire.dnp3.maps import Dnp3Map
from gridbench.wire.goose.maps import GooseMap
from gridbench.wire.iec104.maps import Iec104Map
from gridbench.wire.packed import StructMap
from gridbench.wire.registers import RegisterMap


def bench_page() -> SettingsPage:
    page = SettingsPage(
        "Settings of a bench", "This page lists every setting of a bench file. [Benches](benches.md) has examples."
    )
    page.heading("The file")
    page.table("Bench", BenchSettings, "")
    page.heading("Sources", "Each entry of `sources` has the settings of any source, and those of its `kind`.")
    page.table("Any source", LinkSettings, "")
    for kind, source in SOURCES.items():
        page.table(f"Source `{kind}`", source, "", base=LinkSettings)
    page.heading("Emulated plants", "Under `emulate`, each plant adds these settings to those of any source.")
    for emulation in dict.fromkeys(plant.emulation for plant in PLANTS.values()):
        names = [f"`{name}`" for name, plant in PLANTS.items() if plant.emulation is emulation]
        page.table(f"Emulating {listed(names)}", emulation, "", base=Emulation)
    page.heading("Labels", "Each entry of `labels` has the settings of its `kind`.")
    for kind, labeller in LABELLERS.items():
        page.table(f"Labels from `{kind}`", labeller, "")
    page.heading("Actions")
    page.table("Action", ActionSettings)
    return page


def drill_page() -> SettingsPage:
    page = SettingsPage(
        "Settings of a drill",
        "This page lists every setting of a drill file and a campaign file. [Drills](drills.md) has examples.",
    )
    page.heading("The file")
    page.table("Drill", DrillSettings, "")
    page.heading("Steps", "Each entry of `timeline` is an event or an attack, and has these settings besides its own.")
    page.table("Any step", Step, "")
    page.heading("Events", "An event is something that really happens to a plant, and not only to its sensors.")
    page.table("Any event", Event, "", base=Step)
    for kind, event in (built_in_events() | SENT_STEPS).items():
        page.table(f"Event `{kind}`", event, base=Event)
    page.heading("Attacks", "An attack falsifies readings. [Attacks](attacks.md) explains each kind.")
    page.table("Any attack", Attack, "", base=Step)
    for kind, attack in ATTACKS.items():
        page.table(f"Attack `{kind}`", attack, base=Attack)
    page.heading("Campaigns", "A [campaign](campaigns.md) plays a drill many times, over uncertain values.")
    page.table("Campaign", CampaignSettings, "")
    page.table("An uncertain value", Uncertain, "It stands in the campaign's drill, in the place of any value.")
    return page


def models_and_maps_page() -> SettingsPage:
    page = SettingsPage(
        "Settings of models, maps and cases",
        "This page lists every setting of the YAML files that describe a model, a device's points and a grid.",
    )
    page.heading("Models", "[Your own model](own-models.md) has examples. With `like`, no other setting is required.")
    page.table("Your own model", OwnSettings, "")
    page.heading("Maps", "A source's `map` says where its device keeps each value.")
    page.table("Modbus map", RegisterMap, "")
    page.table("Map of a packed struct", StructMap, "")
    page.table("IEC 104 map", Iec104Map, "")
    page.table("DNP3 map", Dnp3Map, "")
    page.table("GOOSE map", GooseMap, "")
    page.heading("Cases", "[Grid cases](cases.md) has an example.")
    page.table("Case", CaseForm, "")
    return page


def generated() -> dict[str, str]:
    return {
        "docs/settings-bench.md": bench_page().markdown(),
        "docs/settings-drill.md": drill_page().markdown(),
        "docs/settings-models-and-maps.md": models_and_maps_page().markdown(),
    }


if __name__ == "__main__":
    for name, text in generated().items():
        Path(sys.argv[1], name).write_text(text, encoding="utf-8")
