"""The entry point. Importing a command's module registers its commands."""

import atexit
import gc
import io
import logging
import os
import sys
from importlib import import_module

import typer

from gridbench import __version__
from gridbench.cli.app import app
from gridbench.cli.output.json_output import print_json, reserve_stdout
from gridbench.cli.output.log import start_log
from gridbench.errors import BadInput, GridbenchError, ServiceFailed
from gridbench.printable import printable

COLLECT_EVERY_OBJECTS = 50_000  # at Python's 700, a tenth of the time to start goes to looking for garbage
COMMAND_MODULES = ("running", "auditing", "stored", "emulating", "training", "measuring", "setting_up")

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
    # The arrays are small, and idle BLAS threads spin on the cores that the sources need.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    gc.set_threshold(COLLECT_EVERY_OBJECTS)
    atexit.register(gc.freeze)  # a last collection would only delay the exit
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot spell must not end a run
        sys.stdout.reconfigure(errors="backslashreplace")
    as_json = "--json" in sys.argv and not {"--help", "-h"} & set(sys.argv)
    if as_json:
        reserve_stdout()
    start_log(verbose="--verbose" in sys.argv)
    failure: GridbenchError
    try:
        app([word for word in sys.argv[1:] if word != "--verbose"], prog_name="gridbench")  # it may stand anywhere
    except SystemExit as ending:
        if as_json and ending.code == BadInput.exit_code:
            print_json({"error": "wrong arguments; see --help"})
        raise
    except GridbenchError as error:
        failure = error
    except OSError as error:
        failure = ServiceFailed(f"{error.filename or 'the system'}: {error.strerror or error}")
    logging.getLogger(__name__).debug("The command failed", exc_info=failure)
    print(f"gridbench: {printable(str(failure))}", file=sys.stderr)
    if as_json:
        print_json({"error": str(failure)})
    sys.exit(failure.exit_code)
