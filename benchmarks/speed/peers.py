"""What gridbench is timed against. Each function runs in a fresh process, and imports only what it needs."""

import contextlib
import itertools
import json
import time
from pathlib import Path

BATCH = 512


def imports(*modules):
    from importlib import import_module

    return len([import_module(name) for name in modules])


def read_table(file):
    if file.endswith(".csv"):
        from pyarrow.csv import read_csv

        return read_csv(file)
    from pyarrow.parquet import ParquetFile  # `read_table` would import pandas

    return ParquetFile(file).read()


def count_rows(*files):
    return sum(read_table(file).num_rows for file in files)


def data_frame(file):
    return len(read_table(file).to_pandas())


def rewrite(file, to):
    if to.endswith(".csv"):
        from pyarrow.csv import write_csv as write
    else:
        from pyarrow.parquet import write_table as write
    table = read_table(file)
    write(table, to)
    return table.num_rows


def cut_windows(file, samples, channels=None):
    """Return the windows of a recording, and whether each ends in an event."""
    import numpy as np

    table = read_table(file)
    values = np.column_stack([table[name] for name in channels or table.column_names[1:-1]])
    windows = np.lib.stride_tricks.sliding_window_view(values, samples, axis=0).copy()
    return windows, table["label"].to_numpy()[samples - 1 :] != "normal"


def count_windows(file, samples):
    return len(cut_windows(file, samples)[0])


def judge_windows(file, model):
    """Only the arithmetic of gridbench's own net: nothing is scored or stored."""
    from gridbench.models import files

    detector = files.load(model)
    windows = cut_windows(file, detector.card.window, list(detector.card.channels))[0].swapaxes(1, 2)
    return sum(len(detector.probabilities(windows[first : first + BATCH])) for first in range(0, len(windows), BATCH))


def open_runs(folder):
    """Read each run's summary, and the notes in its journal."""
    import sqlite3

    summaries = [json.loads(file.read_text()) for file in Path(folder).glob("*/summary.json")]
    for file in Path(folder).glob("*/journal/*.sqlite"):
        with contextlib.closing(sqlite3.connect(file)) as journal:
            journal.execute("SELECT * FROM records WHERE kind = 'note'").fetchall()
    return len(summaries)


def post_lines(file, url):
    """Send InfluxDB lines that are ready made."""
    import urllib.request

    lines = Path(file).read_bytes().splitlines()
    for first in range(0, len(lines), 5000):
        urllib.request.urlopen(url, b"\n".join(lines[first : first + 5000])).close()
    return len(lines)


def andes_power_flow(raw):
    import andes

    system = andes.load(raw, no_output=True, default_config=True)
    assert system.PFlow.run()
    return system.Bus.n


def andes_line_trip(raw, dyr, ends, duration_s):
    """Open a line at 1 s. Return the time that was reached."""
    import andes

    system = andes.load(raw, addfile=dyr, setup=False, no_output=True, default_config=True)
    lines = zip(system.Line.idx.v, system.Line.bus1.v, system.Line.bus2.v, strict=True)
    line = next(name for name, *own_ends in lines if sorted(own_ends) == sorted(ends))
    system.add("Toggle", {"model": "Line", "dev": line, "t": 1})
    system.setup()
    assert system.PFlow.run()
    system.TDS.config.tf, system.TDS.config.no_tqdm = duration_s, 1
    assert system.TDS.run()
    return float(system.dae.t)


def dense_net(*widths):
    from torch import nn

    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def art_attacks(file, count, sizes, batch, with_fgm):
    """PGD of ten steps on a net and its scaled windows. Return the share of verdicts that the last size changes."""
    import numpy as np
    import torch
    from art.attacks.evasion import FastGradientMethod, ProjectedGradientDescent
    from art.estimators.classification import PyTorchClassifier

    saved = torch.load(file)
    windows, net = saved["windows"][:count].numpy(), dense_net(*saved["widths"])
    torch.nn.utils.vector_to_parameters(saved["parameters"], net.parameters())
    classifier = PyTorchClassifier(net, torch.nn.CrossEntropyLoss(), windows.shape[1:], saved["widths"][-1])
    for size in sizes:
        if with_fgm:
            FastGradientMethod(classifier, 2, size, batch_size=batch).generate(windows)
        pgd = ProjectedGradientDescent(classifier, 2, size, size / 4, max_iter=10, batch_size=batch, verbose=False)
        attacked = pgd.generate(windows)
    assert len(attacked) == count
    return float(np.mean(classifier.predict(attacked).argmax(1) != classifier.predict(windows).argmax(1)))


def torch_loop(file, samples, hidden, steps, nets=1):
    """Train with Adam, and return the accuracy."""
    import torch

    windows, is_event = cut_windows(file, samples)
    inputs = torch.tensor((windows - windows.mean()) / windows.std(), dtype=torch.float32).flatten(1)
    labels = torch.tensor(is_event).long()
    for _ in range(nets):
        net = dense_net(inputs.shape[1], *hidden, 2)
        optimizer = torch.optim.Adam(net.parameters(), 0.003)
        for _ in range(steps):
            rows = torch.randint(len(inputs), (BATCH,))
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(net(inputs[rows]), labels[rows]).backward()
            optimizer.step()
    return float((net(inputs[:5000]).argmax(1) == labels[:5000]).float().mean())


def hide_at_random(batches, channels):
    import numpy as np

    rng = np.random.default_rng(0)
    windows = rng.normal(size=(BATCH, 10, channels))
    for _ in range(batches):
        hidden = np.where(rng.random((BATCH, 1, channels)) < 0.1, np.nan, windows)
    return float(np.isnan(hidden).mean())


def read_sockets(port):
    """Read all that is sent to a port, until the process is ended. Then print how many bytes came."""
    import resource
    import selectors
    import signal
    import socket

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    server, selector, count = socket.create_server(("127.0.0.1", port), backlog=1024), selectors.DefaultSelector(), 0
    selector.register(server, selectors.EVENT_READ)
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            for key, _ in selector.select():
                if key.fileobj is server:
                    selector.register(server.accept()[0], selectors.EVENT_READ)
                elif data := key.fileobj.recv(65536):
                    count += len(data)
                else:
                    selector.unregister(key.fileobj)
    return count


def send_bytes(port, connections, size, rate_hz):
    """Send so many bytes on each connection at each tick, until the process is ended."""
    from benchmarks.load import dial_in  # noqa: TID251 (the ban is for tests)

    send, messages = dial_in(port, connections), [bytes(size)] * connections
    for due_s in itertools.count(time.monotonic(), 1 / rate_hz):
        time.sleep(max(0, due_s - time.monotonic()))
        send(messages)
