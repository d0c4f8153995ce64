"""`gridbench reload`"""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from gridbench.cli.app import app, show
from gridbench.cli.options.common import Json


@app.command()
def reload(
    run: Annotated[Path | None, typer.Option(help="The run's folder, if it was not started in this one.")] = None,
    as_json: Json = False,
) -> None:
    """Apply a changed bench file to a live bench, which begins a new run."""
    from gridbench.bench.running.mailbox import find_live_run
    from gridbench.bench.running.successors import latest_run, request_reload

    show(request_reload(latest_run(run) if run else find_live_run(Path())), as_json, _in_words)


def _in_words(console: Console, result: dict[str, Any]) -> None:
    for change in result["changes"]:
        console.print(change, soft_wrap=True)
    news = f"{result['ended']} has ended" if result["ended"] else "Nothing has changed"
    console.print(f"{news}, and the bench goes on in {result['run']}.", soft_wrap=True)
