"""The command that is running, as a report gives it to whoever would repeat the work."""

import shlex
import sys
from pathlib import Path

OF_THE_OUTPUT = ("--out", "--junit")  # each takes a value


def this_command(seed: int | None = None) -> str:
    """Spell out the present command so that it holds from any folder, and writes to a new one."""
    words = ["gridbench"]
    arguments = iter(sys.argv[1:])
    for word in arguments:
        if word in OF_THE_OUTPUT:
            next(arguments, None)
        elif word not in ("--json", "--verbose") and word.partition("=")[0] not in OF_THE_OUTPUT:
            words.append(word)
    if seed is not None and not any(word.partition("=")[0] == "--seed" for word in words):
        words += ["--seed", str(seed)]
    return f"cd {shlex.quote(str(Path.cwd()))} && {shlex.join(words)}"
