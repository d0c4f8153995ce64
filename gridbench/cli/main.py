"""The entry point. Importing a command's module registers its commands."""

import atexit
import gc
import io
import logging
import sys
from importlib import import_module

import typer

from gridbench import __version__
from gridbench.cli.app import app
from gridbench.cli.output.json_output import print_json, reserve_stdout
from gridbench.cli.output.log import start_log
from gridbench.cli.signals import SignalWatch
from gridbench.core.errors import BadInput, GridbenchError, ServiceFailed
from gridbench.core.printable import printable
from gridbench.core.stopping import Stopped, interruptible, stop_behind
from gridbench.core.threads import limit_threads

COLLECT_EVERY_OBJECTS = 50_000  # at Python's 700, a tenth of the time to start goes to looking for garbage
COMMAND_MODULES = (
    "running",
    "reloading",
    "auditing",
    "history",
    "stored",
    "emulating",
    "emulating_points",
    "training",
    "hardening",
    "measuring",
    "setting_up",
)

for module in COMMAND_MODULES:
    import_module(f"gridbench.cli.commands.{module}")


def _version(asked: bool) -> None:
    if asked:
        print(f"gridbench {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    _: bool = typer.Option(False, "--version", callback=_version, is_eager=True, help="Show the version."),
    _verbose: bool = typer.Option(False, "--verbose", help="Log what happens, with tracebacks, on standard error."),
) -> None:
    pass


def main() -> None:
    limit_threads()  # so no module that this one imports may import NumPy
    gc.set_threshold(COLLECT_EVERY_OBJECTS)
    atexit.register(gc.freeze)  # a last collection would only delay the exit
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot spell must not end a run
        sys.stdout.reconfigure(errors="backslashreplace")
    as_json = "--json" in sys.argv and not {"--help", "-h"} & set(sys.argv)
    outputs = [1, 2, reserve_stdout().fileno()] if as_json else [1, 2]
    start_log(verbose="--verbose" in sys.argv)
    signals = SignalWatch(outputs)
    signals.exit_code = _run_command(as_json, signals)
    sys.exit(signals.exit_code)


def _run_command(as_json: bool, signals: SignalWatch) -> int:
    """Return the exit code."""
    failure: BaseException
    try:
        with interruptible():
            app([word for word in sys.argv[1:] if word != "--verbose"], prog_name="gridbench")  # it may stand anywhere
        return 0
    except SystemExit as ending:
        stopped = stop_behind(ending)  # Typer turns an interruption into an exit
        if stopped is None:
            if as_json and ending.code == BadInput.exit_code:
                print_json({"error": "wrong arguments; see --help"})
            return int(ending.code or 0)
        failure, code = stopped, signals.stopped_code
    except Stopped as error:
        failure, code = error, signals.stopped_code
    except GridbenchError as error:
        failure, code = error, error.exit_code
    except OSError as error:
        failure = ServiceFailed(f"{error.filename or 'the system'}: {error.strerror or error}")
        code = ServiceFailed.exit_code
    text = f"stopped before its end. {failure}".strip() if isinstance(failure, Stopped) else str(failure)
    logging.getLogger(__name__).debug("The command failed", exc_info=failure)
    print(f"gridbench: {printable(text)}", file=sys.stderr)
    if as_json:
        print_json({"error": text})
    return code
