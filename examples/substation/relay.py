"""An under-frequency relay, as a program of its own. It imports nothing of gridbench's, and stands in for your device.

python3 relay.py DNP3_PORT GOOSE_PORT

It polls analog input 0 of a DNP3 outstation, and publishes its trip by GOOSE. Each Ethernet frame goes in a UDP
datagram, so that it needs no privilege.
"""

import socket
import struct
import sys
import time
from itertools import count

PICK_UP_HZ, DELAY_S = 59.5, 0.3
POLL_S = 0.02
HOST = "127.0.0.1"

OUTSTATION, MASTER = 1024, 1
READ, RESPONSE, ONLINE = 1, 129, 0x01
FIRST_FLOAT = bytes([30, 5, 0, 0, 0])  # group 30, variation 5, from index 0 to index 0

CONTROL_BLOCK, DATA_SET = b"RelayLD0/LLN0$GO$trips", b"RelayLD0/LLN0$trips"
ETHERNET_HEADER = bytes.fromhex("010ccd010001 020000000001 88b8")
TIME_TO_LIVE_MS = 2000


def with_crc(block):
    crc = 0
    for byte in block:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ 0xA6BC if crc & 1 else crc >> 1
    return block + struct.pack("<H", crc ^ 0xFFFF)


class Meter:
    """A DNP3 master that reads one float."""

    def __init__(self, port):
        self.link, self.numbers = socket.create_connection((HOST, port)), count()

    def frequency_hz(self):
        """Return None unless the outstation has a value, and says that it is valid."""
        number = next(self.numbers)
        request = bytes([0xC0 | number % 64, 0xC0 | number % 16, READ]) + FIRST_FLOAT
        header = struct.pack("<4B2H", 0x05, 0x64, 5 + len(request), 0xC4, OUTSTATION, MASTER)
        self.link.sendall(with_crc(header) + with_crc(request))
        reply = self.next_frame()
        while reply[2:3] != bytes([RESPONSE]):  # such as the unsolicited word that it has restarted
            reply = self.next_frame()
        if reply[5:7] != FIRST_FLOAT[:2]:
            return None
        flags, value = struct.unpack("<Bf", reply[-5:])
        return value if flags & ONLINE else None

    def next_frame(self):
        """Return a frame's data, which comes in blocks of 16 bytes."""
        size = self.next_block(8)[2] - 5
        return b"".join(self.next_block(min(16, size - start)) for start in range(0, size, 16))

    def next_block(self, size):
        block = self.link.recv(size + 2, socket.MSG_WAITALL)
        if len(block) < size + 2 or with_crc(block[:size]) != block:
            sys.exit("The connection has closed, or a frame was damaged.")
        return block[:size]


def element(tag, content):
    """Encode one element of BER that is shorter than 128 bytes."""
    if isinstance(content, int):
        content = content.to_bytes(content.bit_length() // 8 + 1, "big")
    return bytes([tag, len(content)]) + content


class TripPublisher:
    """A GOOSE control block whose data set is one boolean."""

    def __init__(self, port):
        self.link, self.address = socket.socket(type=socket.SOCK_DGRAM), (HOST, port)
        self.is_tripped, self.st_num, self.sq_num, self.changed_s = None, 0, 0, 0.0

    def publish(self, is_tripped):
        self.sq_num += 1
        if is_tripped != self.is_tripped:
            self.is_tripped, self.st_num, self.sq_num, self.changed_s = is_tripped, self.st_num + 1, 0, time.time()
        fields = [
            element(0x80, CONTROL_BLOCK),
            element(0x81, TIME_TO_LIVE_MS),
            element(0x82, DATA_SET),
            element(0x84, int(self.changed_s * 2**24).to_bytes(7, "big") + b"\x0a"),
            element(0x85, self.st_num),
            element(0x86, self.sq_num),
            element(0x87, False),  # simulation
            element(0x88, 1),  # confRev
            element(0x89, False),  # ndsCom
            element(0x8A, 1),  # the number of entries
            element(0xAB, element(0x83, is_tripped)),
        ]
        pdu = element(0x61, b"".join(fields))
        self.link.sendto(ETHERNET_HEADER + struct.pack(">4H", 1, 8 + len(pdu), 0, 0) + pdu, self.address)


def protect(meter, publisher):
    """Trip once a valid frequency has stayed below the pick-up for the delay. An invalid one blocks the trip."""
    low_since_s = None
    while True:
        frequency_hz = meter.frequency_hz()
        if frequency_hz is None or frequency_hz >= PICK_UP_HZ:
            low_since_s = None
        elif low_since_s is None:
            low_since_s = time.monotonic()
        publisher.publish(low_since_s is not None and time.monotonic() - low_since_s >= DELAY_S)
        time.sleep(POLL_S)


if __name__ == "__main__":
    dnp3_port, goose_port = map(int, sys.argv[1:])
    protect(Meter(dnp3_port), TripPublisher(goose_port))
