"""The built-in detectors' accuracy, on data that they were not trained on.

python benchmarks/detectors.py [FOLDER_OF_REAL_FDR_RECORDINGS]
"""

import json
import sys
import tempfile
from pathlib import Path

from tests.measures import real_recordings, unseen_hour

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(unseen_hour(Path(scratch, "hour")), indent=1))
        if len(sys.argv) > 1:
            print(json.dumps(real_recordings(Path(sys.argv[1]), Path(scratch)), indent=1))
