"""Loads a detector so that it is ready to judge: calibrated, if its file asks for that."""

from pathlib import Path

from gridbench.core.errors import BadInput
from gridbench.evaluation.calibration import calibrate
from gridbench.models import files
from gridbench.models.detectors.detector import Detector
from gridbench.models.detectors.own.hosted import HostedDetector


def load_detector(model: str, folder: Path = Path()) -> Detector:
    detector = files.load(model, folder)
    if isinstance(detector, HostedDetector) and detector.settings.false_alarm_rate:
        path = Path(files.reference(model, folder))
        try:
            calibrate(detector, detector.settings.false_alarm_rate, path.parent)
        except BadInput as error:
            raise BadInput(f"{path}: clean_data: {error}") from None
    return detector
