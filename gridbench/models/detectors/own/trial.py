"""Tries a user's model on made-up windows, so that one which its file describes wrongly is refused before the run."""

import numpy as np

from gridbench.core.arrays import Floats
from gridbench.core.streams import sensor_channels
from gridbench.models.detectors.own.detectors import OwnDetector
from gridbench.models.detectors.own.outputs import AS_A_SCORE, DoesNotFit
from gridbench.models.detectors.sessions import DetectorFailed

LEVELS = (60.0, 50.0, 1.0, 0.0, -1.0, 230.0, 120.0)  # where the readings of a grid lie
SCATTERS = (0.0, 0.01, 1.0)
ALIKE = 0.01  # two probabilities that differ only by rounding


def _made_up(window: int, channels: int) -> Floats:
    rng = np.random.default_rng(0)
    return np.array([rng.normal(level, scatter, (window, channels)) for level in LEVELS for scatter in SCATTERS])


def check_fits(detector: OwnDetector) -> None:
    """Raises DoesNotFit. A model that only raises is not refused, since it may do so for made-up readings alone."""
    settings = detector.settings
    windows = _made_up(settings.window, len(settings.channels))
    try:
        with np.errstate(all="ignore"):
            answer = _answer(detector, detector.inputs(windows))
    except DoesNotFit:
        raise
    except DetectorFailed as failure:
        _try_other_layouts(detector, windows, str(failure))
        if settings.onnx and not _answers(detector, detector.inputs(windows.round())):  # its shapes do not fit
            raise DoesNotFit(f"it cannot take windows of this `window` and these `channels`: {failure}") from None
        return
    if answer.dtype.kind == "f" and detector.reader.output == "logits" and settings.output is None:
        _check_logits(detector, answer[np.isfinite(answer).all(axis=1)])
    if settings.torch and not settings.stateful:
        _check_windows_are_apart(detector, windows, answer)
    try:
        detector.reader.read(answer)
    except (TypeError, ValueError):
        raise DoesNotFit(f"it returns {answer[0].tolist()!r:.60}, and neither numbers nor a class") from None


def failure_on_all(detector: OwnDetector) -> str:
    """Give the cause if it raises on each of the made-up windows, and otherwise nothing."""
    cause = ""
    for window in _made_up(detector.settings.window, len(detector.settings.channels)):
        try:
            with np.errstate(all="ignore"):
                detector.answer(detector.inputs(window[None]))
            return ""
        except DetectorFailed as failure:
            cause = str(failure)
    return cause


def _answer(detector: OwnDetector, inputs: Floats) -> Floats:
    batches = inputs[:, None] if detector.has_memory else [inputs]
    return np.concatenate([detector.answer(batch) for batch in batches])


def _try_other_layouts(detector: OwnDetector, windows: Floats, cause: str) -> None:
    settings = detector.settings
    if settings.sklearn and "features" in cause:
        raise DoesNotFit(f"`window` times `channels` is not what it was fitted on: {cause}")
    is_of_an_estimator = "dim 3" in cause  # scikit-learn's words
    if settings.flatten or settings.channels_first or not (settings.torch or settings.onnx or is_of_an_estimator):
        return
    for setting, inputs in (("channels_first", windows.swapaxes(1, 2)), ("flatten", windows.reshape(len(windows), -1))):
        if _answers(detector, inputs.copy()):
            raise DoesNotFit(f"it fails on windows by samples by channels ({cause}); add `{setting}: true`")


def _answers(detector: OwnDetector, inputs: Floats) -> bool:
    try:
        _answer(detector, inputs)
    except DetectorFailed:
        return False
    return True


def _check_logits(detector: OwnDetector, answer: Floats) -> None:
    if not answer.size or answer.min() < 0:
        return
    if answer.shape[1] > 1:
        if np.allclose(answer.sum(axis=1), 1):  # its last layer is a softmax, and the verdicts are the same either way
            detector.reader.output = "probabilities"
    elif len(detector.card.classes) == 2:
        likely = "`output: probabilities`" if answer.max() <= 1 else AS_A_SCORE
        raise DoesNotFit(
            f"its answers lay between {answer.min():.3g} and {answer.max():.3g}, and as logits those would all mean "
            f"{detector.card.classes[1]}; add {likely}, or `output: logits` if that is what they are"
        )


def _check_windows_are_apart(detector: OwnDetector, windows: Floats, answer: Floats) -> None:
    inputs = detector.inputs(windows)
    is_random = not np.array_equal(detector.answer(inputs), answer, equal_nan=True)
    in_reverse = detector.answer(inputs[::-1].copy())[::-1]
    rounding = 1e-3 * np.abs(np.nan_to_num(answer)).max()
    if not (is_random or np.allclose(in_reverse, answer, atol=rounding, equal_nan=True)):
        raise DoesNotFit("its answer for one window depends on the others; a recurrent layer needs `batch_first=True`")


def check_takes_missing(detector: OwnDetector) -> None:
    """Raises DoesNotFit unless it can judge a window that lacks a sensor, from that window alone."""
    name, (windows, _) = detector.card.name, _answered(detector)
    if not len(windows):  # made-up readings show nothing of this model
        return
    hidden = np.where(sensor_channels(detector.card.channels)[:, None, None], np.nan, windows)
    answers = _probabilities(detector, hidden.reshape(-1, *windows.shape[1:]))
    if not np.isfinite(answers).all():
        raise DoesNotFit(
            f"{name} gives no answer when a sensor is missing, and the guard works by hiding them; "
            "`gridbench harden` puts a filler for them in front of it. Or train it with missing values, "
            "and if it cannot take NaN, add `missing: zero` to its file"
        )
    check_judges_alone(detector)


def check_judges_alone(detector: OwnDetector) -> None:
    """Raises DoesNotFit if its answer for a window changes with chance, or with other windows."""
    name, (windows, whole) = detector.card.name, _answered(detector)
    if not len(windows):
        return
    among_wild_ones = _probabilities(detector, np.concatenate([windows, 100 * windows[::-1] + 1]))[: len(windows)]
    alone = np.concatenate([_probabilities(detector, window) for window in windows[:, None]])
    if np.nanmax(np.abs([among_wild_ones, alone] - whole), initial=0) > ALIKE:
        raise DoesNotFit(
            f"{name}'s answer for a window changes with chance or with other windows, so no proof would hold"
        )


def _answered(detector: OwnDetector) -> tuple[Floats, Floats]:
    """The made-up windows that it answers, and its probabilities for them."""
    windows = _made_up(detector.card.window, len(detector.card.channels))
    probabilities = _probabilities(detector, windows)
    is_answered = np.isfinite(probabilities).all(axis=1)
    return windows[is_answered], probabilities[is_answered]


def _probabilities(detector: OwnDetector, windows: Floats) -> Floats:
    try:
        with np.errstate(all="ignore"):
            return detector.probabilities(windows)
    except DetectorFailed:
        return np.full((len(windows), len(detector.card.classes)), np.nan)
