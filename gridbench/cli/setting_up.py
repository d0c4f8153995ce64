"""Commands that help to set a bench up."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from gridbench.cli.app import Json, app, show
from gridbench.errors import BadInput


@app.command()
def init(folder: Annotated[Path, typer.Argument(help="Where to write them.")] = Path(), as_json: Json = False) -> None:
    """Write a starter bench and drill, with JSON Schemas for editors."""
    from gridbench.bench import schemas

    starter = files("gridbench.bench") / "starter"
    texts = {name: (starter / name).read_text(encoding="utf-8") for name in ("bench.yaml", "drill.yaml")}
    if taken := [name for name in texts if (folder / name).exists()]:
        raise BadInput(f"{folder / taken[0]} exists already; choose another folder")
    texts["bench.schema.json"] = json.dumps(schemas.bench_schema(), indent=1)
    texts["drill.schema.json"] = json.dumps(schemas.drill_schema(), indent=1)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise BadInput(f"{error.filename}: {error.strerror}") from None
    words = f"Wrote {', '.join(texts)}.\nNext: gridbench drill {folder / 'drill.yaml'}"
    show({"files": [str(folder / name) for name in texts]}, as_json, lambda console, _: console.print(words))
