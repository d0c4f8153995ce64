"""Many FDRs at 10 Hz, all sending at the same instant, as GPS-timed units do. Prints how many frames it sent.

Usage: load.py tcp|mqtt PORT SENSORS SECONDS QOS
"""

import contextlib
import resource
import socket
import sys
import time

import numpy as np

from gridbench.wire import fdr

PERIOD_NS = 100_000_000


def connect(port):
    link = socket.create_connection(("127.0.0.1", port))
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


def dial_in(port, sensors):
    resource.setrlimit(resource.RLIMIT_NOFILE, (sensors + 100, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    links = [connect(port) for _ in range(sensors)]
    return lambda frames: [link.sendall(frame) for link, frame in zip(links, frames, strict=True)]


def publisher(port, qos):
    """Writes MQTT's packets itself: a client library would take the CPU that is being measured."""
    link = connect(port)
    sent = 0
    link.sendall(b"\x10\x10\x00\x04MQTT\x04\x02\x00\x00\x00\x04load")
    link.recv(4)

    def send(frames):
        nonlocal sent
        packets = []
        for unit, frame in enumerate(frames):
            sent += 1
            body = b"\x00\x08fdr/%04d%s%s" % (unit, (sent % 65535 + 1).to_bytes(2) if qos else b"", frame)
            packets.append(bytes([0x30 | qos << 1, len(body)]) + body)
        link.sendall(b"".join(packets))
        with contextlib.suppress(BlockingIOError):
            link.recv(2**20, socket.MSG_DONTWAIT)

    return send


def main(wire, port, sensors, seconds, qos):
    send = dial_in(port, sensors) if wire == "tcp" else publisher(port, qos)
    rng = np.random.default_rng(0)
    grid_hz = 60.0
    angles_rad = rng.uniform(0, 6.28, sensors)
    first_ns = (time.time_ns() // PERIOD_NS + 5) * PERIOD_NS
    for stamp_ns in range(first_ns, first_ns + 10 * seconds * PERIOD_NS, PERIOD_NS):
        grid_hz += rng.normal(0, 3e-4) + 0.001 * (60 - grid_hz)
        frequencies_hz = grid_hz + rng.normal(0, 3e-4, sensors)
        angles_rad = (angles_rad + 0.2 * np.pi * (frequencies_hz - 60)) % 6.2831
        readings = np.c_[frequencies_hz, rng.normal(120, 0.3, sensors), angles_rad].tolist()
        frames = [fdr.encode(unit, stamp_ns, values) for unit, values in enumerate(readings)]
        time.sleep(max(0, stamp_ns - time.time_ns()) / 1e9)
        send(frames)
    print(10 * seconds * sensors, flush=True)
    time.sleep(1)  # closing with acknowledgements unread would reset the link


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
