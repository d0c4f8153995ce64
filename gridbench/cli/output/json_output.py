"""With --json, standard output carries one object and nothing else."""

import json
import os
import sys
from functools import cache
from typing import Any, TextIO


@cache
def reserve_stdout() -> TextIO:
    """Returns the real standard output. From now on all else goes to standard error, also from C and from children."""
    stdout = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return stdout


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(result, allow_nan=False), file=reserve_stdout(), flush=True)
