"""Trials against libiec61850 on a veth pair. test_goose.py runs this file in a network namespace of its own."""

import itertools
import math
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import dpkt
import numpy as np
import pyiec61850.pyiec61850 as lib
from substations import Reader, emulator
from support import program, until

OURS, THEIRS = "ours", "theirs"
RELAY, TRIPS = "RelayLD0/LLN0$GO$status", "BenchLD0/LLN0$GO$trips"
RELAY_MAP = {
    "blocks": {
        "status": {"gocb_ref": RELAY, "entries": 5, "conf_rev": 7, "address": "01:0C:CD:01:00:21"},
        "trips": {"gocb_ref": TRIPS, "entries": 1, "address": "01:0C:CD:01:00:22", "vlan": 5},
    },
    "points": {
        "power": {"block": "status", "entry": 0, "quality": 1, "time": 2},
        "tripped": {"block": "status", "entry": 3, "type": "boolean"},
        "tap": {"block": "status", "entry": 4, "type": "integer"},
    },
    "commands": {"trip": {"block": "trips", "entry": 0}},
}
STAMP_MS = 1_700_000_000_125


def ip(*words):
    return subprocess.run([program("ip"), *words], capture_output=True, text=True, check=True).stdout


class TheirPublisher:
    """It repeats its state every 50 ms, with a VLAN tag."""

    def __init__(self, reference, last_address_byte, conf_rev, values):
        parameters = lib.CommParameters()
        parameters.appId, parameters.vlanId, parameters.vlanPriority = 33, 9, 4
        lib.CommParameters_setDstAddress(parameters, 1, 0x0C, 0xCD, 1, 0, last_address_byte)
        self._publisher = lib.GoosePublisher_createEx(parameters, THEIRS, True)
        lib.GoosePublisher_setGoCbRef(self._publisher, reference)
        lib.GoosePublisher_setDataSetRef(self._publisher, "RelayLD0/LLN0$set")
        lib.GoosePublisher_setConfRev(self._publisher, conf_rev)
        lib.GoosePublisher_setTimeAllowedToLive(self._publisher, 30_000)
        self._values, self._lock, self._stopping = values, threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._repeat, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()

    def change(self, values, is_simulated=False):
        with self._lock:
            self._values = values
            lib.GoosePublisher_setSimulation(self._publisher, is_simulated)
            lib.GoosePublisher_increaseStNum(self._publisher)
            self._publish()

    def _repeat(self):
        while not self._stopping.wait(0.05):
            with self._lock:
                self._publish()

    def _publish(self):
        data_set = lib.LinkedList_create()
        for value in self._values:
            lib.LinkedList_add(data_set, value)
        assert lib.GoosePublisher_publish(self._publisher, data_set) == 0


class TheirSubscriber:
    def __init__(self, reference):
        self.subscriber, self._receiver = lib.GooseSubscriber_create(reference, None), lib.GooseReceiver_create()
        lib.GooseReceiver_setInterfaceId(self._receiver, THEIRS)
        lib.GooseReceiver_addSubscriber(self._receiver, self.subscriber)
        assert lib.GooseReceiver_startThreadless(self._receiver)

    def member(self, *position):
        """Return a member of the latest state, or None before any."""
        while lib.GooseReceiver_tick(self._receiver):
            pass
        return self.held(*position)

    def held(self, *position):
        value = lib.GooseSubscriber_getDataSetValues(self.subscriber)
        for index in position if value else ():
            value = lib.MmsValue_getElement(value, index)
        return value


def bits(size, *ones):
    value = lib.MmsValue_newBitString(size)
    for place in ones:
        lib.MmsValue_setBitStringBit(value, place, True)
    return value


def relay_state(power, *quality_bits, tripped=False):
    stamp, tap = lib.MmsValue_newUtcTimeByMsTime(STAMP_MS), lib.MmsValue_newIntegerFromInt32(-321)
    return [lib.MmsValue_newFloat(power), bits(13, *quality_bits), stamp, lib.MmsValue_newBoolean(tripped), tap]


@contextmanager
def capturing(path):
    """Keep what passes, with no promiscuous mode. The kernel takes the VLAN tag out of a frame that it receives."""
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as tap, path.open("wb") as file:
        tap.bind((OURS, 3))
        yield
        writer = dpkt.pcap.Writer(file)
        tap.setblocking(False)
        try:
            for count in itertools.count():
                writer.writepkt(tap.recv(2000), 1.8e9 + count / 10)
        except BlockingIOError:
            return


def we_read_and_trip_their_relay():
    trips = TheirSubscriber(TRIPS)
    with Reader("goose", f"ethernet://{OURS}", RELAY_MAP, writable=True) as reader:
        with capturing(Path("relay.pcap")), TheirPublisher(RELAY, 0x21, 7, relay_state(12.5)) as relay:
            row = reader.row_where(bool)
            assert row.values == (12.5, 0, -321)
            assert abs(row.raw.stamps_ns[0] - STAMP_MS * 10**6) <= 1000
            assert abs(row.raw.stamps_ns[1] - time.time_ns()) < 100e9
            # From the field: frames come only while tcpdump runs. A card passes only the addresses that are joined.
            assert "01:0c:cd:01:00:21" in ip("maddress", "show", "dev", OURS)

            def row_for(power, *quality_bits, is_simulated=False):
                relay.change(relay_state(power, *quality_bits), is_simulated)
                return reader.row_where(lambda row: row.values[0] == np.float32(power))

            assert row_for(59.9).flag == ""
            assert row_for(1, 1).invalid == (0,)
            assert row_for(2, 0, 1).flag == "doubtful"
            assert row_for(3, 0, 1, 7).flag == "stale"
            assert row_for(4, 10).flag == "substituted"
            assert row_for(5, 11).flag == "test"
            assert row_for(6, is_simulated=True).flag == "test"
            relay.change(relay_state(7, tripped=True))
            relay.change(relay_state(8))
            until(lambda: any(row.values[1] for row in reader.rows))
            reader.row_where(lambda row: row.values[:2] == (8, 0))

            assert not lib.MmsValue_getBoolean(until(lambda: trips.member(0)))
            assert reader.command("trip", 1).is_confirmed
            until(lambda: lib.MmsValue_getBoolean(trips.member(0)))
            assert lib.GooseSubscriber_getStNum(trips.subscriber) == 2
        with TheirPublisher(RELAY, 0x21, 7, relay_state(9)):
            reader.row_where(lambda row: row.values[0] == 9)
        assert [failure.reason for failure in reader.failures] == ["restarted"]
        assert not reader.rejected


def they_read_and_trip_our_emulator():
    readings = TheirSubscriber("GridbenchLD0/LLN0$GO$readings1")
    with emulator("goose", f"ethernet://{OURS}", emulate={"plant": "kundur"}) as (link, _):
        speed, trip = link.map.points["gen2_speed"], link.map.commands["generator_trip_2"]
        with capturing(Path("emulator.pcap")):
            until(readings.member)
        assert lib.GooseSubscriber_isValid(readings.subscriber)
        value = lib.MmsValue_toFloat(readings.held(*speed.entry))
        column = link.device.channel_names.index("gen2_speed")
        assert math.isclose(value, link.device.latest.values[0, column], rel_tol=0.01, abs_tol=0.01)
        assert lib.MmsValue_getNumberOfSetBits(readings.held(*speed.quality)) == 0
        since_ms = lib.MmsValue_getUtcTimeInMs(readings.held(*speed.time)) - link.device.origin_ns / 1e6
        assert 0 <= round(since_ms / 100) <= link.device.count
        assert abs(math.remainder(since_ms, 100)) <= 1.1

        def commands(is_tripping):
            states = {"single": lambda: lib.MmsValue_newBoolean(False), "double": lambda: bits(2)}
            values = [states[command.type]() for command in link.map.commands.values()]
            values[trip.entry[0]] = lib.MmsValue_newBoolean(is_tripping)
            return values

        with TheirPublisher(link.map.blocks[trip.block].gocb_ref, 2, 1, commands(False)) as client:
            client.change(commands(True))
            until(lambda: lib.MmsValue_getBitStringBit(readings.member(*speed.quality), 1))
        assert link.device.latest.label[0] == "tripped_2"
    with emulator("goose", f"ethernet://{OURS}", emulate={"plant": "kundur"}):
        until(lambda: not lib.MmsValue_getBitStringBit(readings.member(*speed.quality), 1))


if __name__ == "__main__":
    assert not ip("link", "show", "up"), "run it under unshare -Urn"
    ip("link", "add", "name", OURS, "type", "veth", "peer", "name", THEIRS)
    for end in (OURS, THEIRS):
        ip("link", "set", end, "up")
    until(lambda: ip("link").count("state UP") == 2)
    we_read_and_trip_their_relay()
    they_read_and_trip_our_emulator()
