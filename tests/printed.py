"""Opens reports in browsers, and reads what they print."""

import subprocess
from pathlib import Path

from support import program


def address_of(result):
    return Path(result["report"]).resolve().as_uri()


def opened(page, result):
    page.goto(address_of(result))
    return page


def pages_of(pdf: bytes) -> list[str]:
    """Return the text of each page."""
    text = subprocess.run(
        [program("pdftotext"), "-layout", "-", "-"], input=pdf, capture_output=True, check=True
    ).stdout
    return text.decode().split("\f")[:-1]
