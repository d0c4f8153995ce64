"""Sets the threshold of a score from clean data."""

import hashlib
import math
from pathlib import Path

import numpy as np

from gridbench.core.arrays import Floats
from gridbench.core.errors import BadInput
from gridbench.core.labels import NORMAL
from gridbench.core.recording import Recording
from gridbench.ingest.files.options import ReadOptions
from gridbench.models.data.examples import CHUNK_WINDOWS
from gridbench.models.data.recorded import examples_of
from gridbench.models.detectors.own.hosted import HostedDetector
from gridbench.models.detectors.sessions import Windows
from gridbench.store.recordings import read_recordings

LEAST_FALSE_ALARMS = 3  # among the clean windows, or the threshold would rest on their single highest score


def calibrate(detector: HostedDetector, rate: float, folder: Path) -> None:
    detector.set_threshold(0.0)  # any will do, to get the scores
    paths = [folder / Path(name).expanduser() for name in detector.settings.clean_data]
    wholes = [whole for path in paths for whole in read_recordings(path, ReadOptions(), list(detector.card.channels))]
    able = [whole for whole in wholes if detector.card.channels.keys() <= set(whole.group.channel_names)] or wholes
    parts = [_normal_scores(detector, stream) for whole in able for stream in whole.each_stream()]
    scores = np.concatenate([np.zeros(0), *parts])
    scores = scores[np.isfinite(scores)]
    if len(scores) < (least := math.ceil(LEAST_FALSE_ALARMS / rate)):
        raise BadInput(f"a `false_alarm_rate` of {rate:g} needs {least:,} normal windows, and it has {len(scores):,}")
    if detector.card.classes[0] == NORMAL:
        threshold = np.quantile(scores, 1 - rate, method="higher")
    else:  # a low score is the alarm
        threshold = np.nextafter(np.quantile(scores, rate, method="lower"), -np.inf)
    detector.set_threshold(float(threshold))
    detector.sha256 = hashlib.sha256(f"{detector.sha256} {threshold}".encode()).hexdigest()


def _normal_scores(detector: HostedDetector, stream: Recording) -> Floats:
    examples = examples_of(stream, detector.card, also_unlabelled=True)
    session = detector.session(stream.group)
    scores = np.full(len(examples), np.nan)
    for first in range(0, len(examples), CHUNK_WINDOWS):
        rows = slice(first, first + CHUNK_WINDOWS)
        clean, pace_ns = examples.windows(rows), examples.pace_ns[examples.ends[rows]]
        nowhere = np.zeros(len(clean), bool)
        scores[rows] = session.judge(Windows(clean, clean, nowhere, nowhere, 0 * pace_ns, pace_ns)).clean_score
    return scores[examples.labels == detector.card.classes.index(NORMAL)]
