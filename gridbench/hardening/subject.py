"""The model that is to be hardened: whether it can be, and where it stands on the bench."""

from typing import NamedTuple

import numpy as np

from gridbench.bench.files.installed import InstalledDetector
from gridbench.bench.files.loaded_bench import Bench
from gridbench.core.arrays import Floats
from gridbench.core.errors import BadInput, unknown
from gridbench.core.joining import joined_channels_of, sources_of
from gridbench.core.streams import sensor_channels
from gridbench.core.zones import Parties
from gridbench.evaluation.loading import load_detector
from gridbench.hardening.answers import Answering
from gridbench.models import files
from gridbench.models.detectors.detector import Detector
from gridbench.models.detectors.estimation.settings import CASE_MODELS
from gridbench.models.detectors.hardened import HardenedDetector, digest_of
from gridbench.models.robustness.guard import check_can_be_guarded

MOST_INPUTS = 20_000  # values in one window; the filler has some 800 weights for each


class Original(NamedTuple):
    model: Detector
    digest: str

    @classmethod
    def load(cls, name: str) -> "Original":
        """Raises BadInput for a model that no filler could fit for a guard."""
        if name in CASE_MODELS:
            raise BadInput(f"{name} works without any of its sensors as it is, so it needs no filler")
        model = files.load(name)
        card = model.card
        if isinstance(model, HardenedDetector):
            original = files.reference(model.settings.model, files.locate(name))
            raise BadInput(f"{name} is hardened already; to harden its model again, give {original}")
        check_can_be_guarded(model)
        if (inputs := card.window * len(card.channels)) > MOST_INPUTS:
            raise BadInput(f"{card.name} reads {inputs:,} values in a window, and a filler's limit is {MOST_INPUTS:,}")
        if "table" in card.training:
            raise BadInput(f"{card.name} was trained on the rows of a table, and hardening needs streams")
        model.check_judges_alone()
        # The digest is taken before any calibration, whose threshold is stored by itself.
        return cls(load_detector(name), digest_of(model))


class Place(NamedTuple):
    reads: str | list[str]
    zoned_parties: Parties | None

    @classmethod
    def on(cls, bench: Bench, model: Detector, source: str | None) -> "Place":
        if source is not None and source not in bench.sources:
            raise BadInput(f"--source: {unknown('source', source, bench.sources)}")
        joined = sources_of(joined_channels_of(model.card.channels, bench.sources))
        choices: list[str | list[str]] = [source] if source else list(bench.sources)
        able, refusals = [], []
        for reads in [joined if len(joined) > 1 else joined[0]] if joined else choices:
            try:
                bench.equipment.check_serves(installed := InstalledDetector(model, reads, ""))
                able.append(cls(reads, bench.equipment.zoned(installed).zoned_parties))
            except BadInput as refusal:
                refusals.append(str(refusal))
        if not able:
            raise BadInput(f"{model.card.name} cannot read the bench {bench.name}: {'; '.join(refusals)}")
        if len(able) > 1:
            names = ", ".join(str(place.reads) for place in able)
            raise BadInput(f"choose the source that {model.card.name} reads with --source: {names}")
        return able[0]


class Tolerance(NamedTuple):
    """What a model makes of missing values, as real windows show."""

    takes_lost_sensors: bool
    takes_gaps: bool  # a lone missing channel

    @classmethod
    def of(cls, model: Detector, windows: Floats) -> "Tolerance":
        answering, sensors = Answering(model), sensor_channels(model.card.channels)
        is_answered = np.isfinite(answering.probabilities(windows)).all(axis=1)
        if not is_answered.any():
            raise BadInput(f"{model.card.name} answers none of the data's windows: {answering.failure}")
        window = windows[is_answered.argmax()]
        without_sensors, without_channels = (
            np.isfinite(answering.probabilities(np.where(hidden[:, None], np.nan, window))).all(axis=1)
            for hidden in (sensors, np.eye(sensors.shape[1], dtype=bool))
        )
        return cls(bool(without_sensors.all()), bool(without_channels.all()))
