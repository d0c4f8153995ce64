"""gridbench's own log, on standard error."""

import logging

from gridbench.core.printable import printable


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(f"gridbench: {record.getMessage()} (--verbose says more)")


class _Whole(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def start_log(verbose: bool) -> None:
    """Only `verbose` shows tracebacks, and what happens in the ordinary course of a run."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Whole("%(asctime)s %(name)s: %(message)s") if verbose else _OneLine())
    log = logging.getLogger("gridbench")
    log.addHandler(handler)
    log.setLevel(logging.DEBUG if verbose else logging.WARNING)
