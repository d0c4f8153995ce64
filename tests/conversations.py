"""Seeded conversations between our source and our device over a wire that does damage, and the rules that they keep.

They run in one thread, on a clock of their own. Each rule is an assertion.
"""

import gc
import io
import itertools
import random
import sys
from collections import Counter, deque
from pathlib import Path
from typing import NamedTuple

import dpkt
import numpy as np
from damage import MAPS, detectably_damaged, falsified, noisy

from gridbench.core.clock import SECOND_NS, SetClock
from gridbench.core.errors import BadInput
from gridbench.core.streams import Group
from gridbench.ingest.files.options import ReadOptions
from gridbench.ingest.files.table_reader import read_table
from gridbench.ingest.inbox import Inbox, Reading, Rejected
from gridbench.ingest.points.source import PointSource
from gridbench.ingest.source import LinkFailed
from gridbench.ingest.timed_writes import TimedCommand
from gridbench.links.registry import SOURCES
from gridbench.sim.devices.point_server import PointServer
from gridbench.wire.dnp3.link import LinkFrame, LinkFramer
from gridbench.wire.dnp3.listening import Dnp3Listener
from gridbench.wire.frames import Garbage
from gridbench.wire.goose.master import CommandBlocks, GooseMaster
from gridbench.wire.iec104.listening import Iec104Listener
from gridbench.wire.points.listening import Interrupted
from gridbench.wire.points.records import GOOD, INVALID, Broken, CommandRequest, PointCommand, Update, Updates

HARMS = ("none", "one detectable", "noise", "false contents")
LISTENERS = {"iec104": Iec104Listener, "dnp3": Dnp3Listener}  # GOOSE comes in whole frames, which nothing splits
ROUND = 2 * len(HARMS)  # of seeds, of which the first gives sound frames one by one
STEPS = 40
START_NS = 1_800_000_000 * SECOND_NS
PAUSES_S = [0.001] * 10 + [0.1] * 25 + [1.1, 1.1, 4, 25]
LAYOUTS = {kind: SOURCES[kind].map_kind.model_validate(layout) for kind, layout in MAPS.items()}


class RecordedSession:
    """A session that keeps all that it is told, and the news that it gives."""

    def __init__(self, make):
        self.make, self.session, self.calls, self.news = make, make(), [], []

    def __getattr__(self, name):
        if name in ("is_read", "take_outgoing"):
            return getattr(self.session, name)

        def call(*arguments):
            self.calls.append((name, arguments))
            news = getattr(self.session, name)(*arguments) or []
            self.news += news
            return [self._noting_its_answer(one) for one in news]

        return call

    def _noting_its_answer(self, one):
        if not isinstance(one, CommandRequest):
            return one

        def answer(refusal):
            self.calls.append(("answer", (refusal,)))
            one.answer(refusal)

        return one._replace(answer=answer)

    def news_when_split(self, rng):
        session, news, unanswered = self.make(), [], deque()
        for name, arguments in self.calls:
            if name == "feed":
                fed = [one for piece in split(rng, arguments[0]) for one in session.feed(piece, arguments[1])]
                unanswered += [one for one in fed if isinstance(one, CommandRequest)]
                news += fed
            elif name == "answer":
                unanswered.popleft().answer(*arguments)
            else:
                news += getattr(session, name)(*arguments) or []
        return news


def split(rng, data):
    cuts = range(len(data)) if rng.random() < 0.05 else sorted(rng.choices(range(len(data) + 1), k=3))
    return [data[start:end] for start, end in itertools.pairwise([0, *cuts, len(data)]) if end > start]


def comparable(news):
    """A run of garbage or of updates may be told in any number of pieces. NaN equals nothing, so all is made text."""
    texts = []
    for one in news:
        if isinstance(one, Garbage | Interrupted):
            texts += ["garbage"] if texts[-1:] != ["garbage"] else []
        elif isinstance(one, Updates):
            texts += [f"{one.kind} {update}" for update in one.updates]
        else:
            texts.append(repr(one.command if isinstance(one, CommandRequest) else one))
        if isinstance(one, Broken):
            break
    return texts


class Passage(NamedTuple):
    time_ns: int
    connection: int
    is_of_client: bool
    data: bytes


class Conversation:
    """It is also the source's connection, and moves the world on each time that the source waits for it."""

    def __init__(self, kind, seed):
        self.kind, self.layout, self.harm = kind, LAYOUTS[kind], HARMS[seed % len(HARMS)]
        self.rng, self.clock = random.Random(f"{kind} {seed}"), SetClock(START_NS)
        self.tally = Counter(conversations=1)
        self.sessions, self.passed, self.sound_frames = [], [], set()
        self.published, self.commanded, self.obeyed = set(), set(), set()
        self._share = self.rng.choice([0.02, 0.1, 0.5]) if self.harm in ("noise", "false contents") else 0
        self._harmed_frame = self.rng.randrange(20) if self.harm == "one detectable" else None
        self._joins_frames = kind in LISTENERS and seed % ROUND == len(HARMS)  # as a stream may, when it is sound
        self._steps = self._connections = 0
        sizes = {"fragment_bytes": self.rng.choice([249, 2048]), "event_buffer": self.rng.choice([10, 1000])}
        self._settings = SOURCES[kind].model_construct(writable=True, **(sizes if kind == "dnp3" else {}))
        self.inbox = Inbox(self.clock)
        group = Group("rtu", self.layout.channels(), self.layout.rate_hz, None, ["rtu"])
        self.source = PointSource(self.inbox, group, self.layout, self._settings, self._master, lambda _url: self)
        self._server = PointServer(self._outstation, self.clock.now_ns)
        self._server.on_write, self._server.probes_clients = self._obey, True
        self._publish(list(self.layout.points.values()))

    def play(self):
        """A source's thread lives through anything, but calls all else than LinkFailed an error of its own."""
        while self._steps < STEPS:
            try:
                self.source.session("the wire")
            except LinkFailed as failure:
                self.tally[f"link failed: {failure.reason}"] += 1
            self.source.up.clear()
        self.items = [item for _, item in self.inbox.take(len(self.inbox))]
        self.rows = [item for item in self.items if isinstance(item, Reading)]
        self.garbage = [one for session in self.sessions for one in session.news if isinstance(one, Garbage)]
        self.tally.update(f"counted: {one.reason}" for one in self.garbage)
        self.tally.update(rows=len(self.rows), commands=len(self.obeyed))
        return self

    def __enter__(self):
        self._connections += 1
        self._up, self._down, self._is_closed = deque(), deque(), False
        self._client = self._server.attach("the source", self._send_down, self._hang_up)
        return self

    def __exit__(self, *_):
        self._server.detach(self._client)

    def send(self, frame):
        self._up += self._through_the_wire(frame)

    def receive(self, _wait_s):
        while self._up and not self._is_closed:
            self._server.feed(self._client, self._pass(self._up.popleft(), is_of_client=True))
        if self._down:
            return self._pass(self._down.popleft(), is_of_client=False)
        if self._is_closed or self._steps >= STEPS:
            raise LinkFailed("disconnected", "the wire is cut")
        self._step()
        return None

    def _step(self):
        rng = self.rng
        self._steps += 1
        self.clock.time_ns += round(rng.choice(PAUSES_S) * SECOND_NS)
        points = list(self.layout.points.values())
        self._publish(rng.sample(points, rng.choice([0, 1, 3, len(points)])))
        if rng.random() < 0.2:
            mapped = rng.choice(list(self.layout.commands.values()))
            value = rng.randrange(1000 if mapped.type == "setpoint" else 2)
            command = PointCommand(mapped.key, mapped.type, float(value))
            self.commanded.add(command)
            self.source.send(command, TimedCommand(self.clock.now_ns()))
        self._server.tick(self._client)

    def _publish(self, points):
        updates = []
        for point in points:
            step = point.counts[2] if point.counts else 0.25
            value = float(step * self.rng.randrange(2 if point.is_status else 30_000))
            updates.append(Update(point.key, value, self.rng.choice([GOOD] * 9 + [INVALID]), self.clock.now_ns()))
        self.published.update(update[:3] for update in updates)
        self._server.publish(updates)

    def _obey(self, _client, write):
        if isinstance(write, CommandRequest):
            self.obeyed.add(write.command)
            write.answer(self.rng.choice(["", "", "no"]))

    def _master(self, now_ns):
        if self.kind == "goose":
            return self._recorded(lambda: GooseMaster(self.layout, now_ns, "any", CommandBlocks(self.layout, bytes(6))))
        return self._recorded(lambda: self._settings.master(self.layout, now_ns))

    def _outstation(self, current, now_ns):
        """What it read of the device is kept for when its calls are made again."""
        reads = []

        def make():
            numbers = itertools.count()

            def read():
                number = next(numbers)
                if number == len(reads):
                    reads.append(current())
                return reads[number]

            return self._settings.outstation(self.layout, read, now_ns)

        return self._recorded(make)

    def _recorded(self, make):
        self.sessions.append(RecordedSession(make))
        return self.sessions[-1]

    def _hang_up(self):
        self._is_closed = True

    def _send_down(self, frames):
        pieces = [piece for frame in frames for piece in self._through_the_wire(frame)]
        if pieces and self._joins_frames:
            pieces = [b"".join(pieces)]
            self.sound_frames.update(pieces)
        self._down += pieces

    def _through_the_wire(self, frame):
        self.sound_frames.add(frame)
        self.tally["frames"] += 1
        if self.tally["frames"] - 1 == self._harmed_frame:
            frame = detectably_damaged(self.kind, self.rng, frame)
        elif self.rng.random() < self._share:
            frame = noisy(self.rng, frame) if self.harm == "noise" else falsified(self.kind, self.rng, frame)
        return [frame] if frame else []

    def _pass(self, data, is_of_client):
        if data not in self.sound_frames:
            self.tally["damaged frames"] += 1
        self.passed.append(Passage(self.clock.now_ns(), self._connections, is_of_client, data))
        return data

    def streams(self):
        """The bytes of each direction of each connection."""
        streams = {}
        for _, connection, is_of_client, data in self.passed:
            streams[connection, is_of_client] = streams.get((connection, is_of_client), b"") + data
        return list(streams.values())


def packets_of(kind, passed, device=2, port=7777):
    """Times and Ethernet frames, as a capture would hold them."""
    reached = Counter()
    for time_ns, connection, is_of_client, data in passed:
        if kind != "goose":
            ends = [(bytes([10, 0, 0, 1]), 40_000 + connection), (bytes([10, 0, 0, device]), port)]
            (sender, sport), (receiver, dport) = ends if is_of_client else reversed(ends)
            segment = dpkt.tcp.TCP(sport=sport, dport=dport, seq=reached[sport, dport], flags=0x18, sum=1, data=data)
            reached[sport, dport] += len(data)
            packet = dpkt.ip.IP(src=sender, dst=receiver, p=6, sum=1, len=20 + len(segment), data=segment)
            data = bytes(12) + b"\x08\x00" + bytes(packet)
        yield time_ns / SECOND_NS, data


def capture_of(packets, writer=dpkt.pcap.Writer, **settings):
    file = io.BytesIO()
    writing = writer(file, snaplen=65535, **settings)
    for time_s, data in packets:
        writing.writepkt(data, time_s)
    return file.getvalue()


def _table_of(data, options):
    """None if it is refused with a message."""
    path = Path("damaged.pcap")
    path.write_bytes(data)
    try:
        return read_table(path, options)
    except BadInput:
        return None


def check_splits(talk):
    for session in talk.sessions:
        assert comparable(session.news_when_split(talk.rng)) == comparable(session.news), "a split changed the news"
    for data in talk.streams():
        whole, listener = LISTENERS[talk.kind]().feed(data), LISTENERS[talk.kind]()
        pieces = [one for piece in split(talk.rng, data) for one in listener.feed(piece)]
        assert comparable(pieces) == comparable(whole), "a split changed what is overheard"


def check_counts(talk):
    rejected = [item for item in talk.items if isinstance(item, Rejected)]
    if talk.harm == "none":
        assert not talk.garbage, "sound frames were counted as damaged"
        assert talk.rows, "a sound device gave no rows"
    elif talk.harm == "one detectable" and talk.tally["damaged frames"]:
        assert talk.garbage, "the damage was not counted"
    masters = talk.sessions[1::2]  # each connection has its outstation first
    assert len(rejected) >= sum(comparable(session.news).count("garbage") for session in masters)


def _passed_its_crcs_by_chance(talk):
    """A CRC of 16 bits lets one in 65,536 damaged blocks through."""
    for data in talk.streams():
        frames = [one.encode() for one in LinkFramer().feed(data) if isinstance(one, LinkFrame)]
        if any(frame in data and frame not in talk.sound_frames for frame in frames):
            return True
    return False


def check_values(talk):
    if talk.harm == "false contents" or (talk.harm == "noise" and talk.kind != "dnp3"):
        return
    if talk.harm == "noise" and _passed_its_crcs_by_chance(talk):
        talk.tally["damage that its CRC let through"] += 1
        return
    news = [one for session in talk.sessions for one in session.news if isinstance(one, Updates)]
    valid = [update[:3] for one in news for update in one.updates if not update.quality & INVALID]
    assert set(valid) <= talk.published, "a value was read that was never sent"
    assert talk.obeyed <= talk.commanded, "a command was obeyed that was never given"
    talk.tally["values checked"] += len(valid)


def check_capture(talk, map_path):
    rng, kind = talk.rng, talk.kind
    options = ReadOptions(map=rng.choice([None, map_path]))
    writer = rng.choice([dpkt.pcap.Writer, dpkt.pcapng.Writer])
    data = capture_of(packets_of(kind, talk.passed), writer)
    table = _table_of(data, options)
    assert table is not None or talk.harm != "none", "a sound capture was refused"
    if kind != "goose" and talk.harm == "none":
        pieces = [one._replace(data=piece) for one in talk.passed for piece in split(rng, one.data)]
        other = _table_of(capture_of(packets_of(kind, pieces), writer), options)
        np.testing.assert_equal((other.time_ns, other.numbers), (table.time_ns, table.numbers))
    for _ in range(rng.choice([1, 3, 20])):
        at = rng.choice([0, rng.randrange(len(data) + 1)])
        data = data[:at] + noisy(rng, data[at : at + 80]) + data[at + 80 :]
    talk.tally["damaged captures refused" if _table_of(data, options) is None else "damaged captures read"] += 1


def check_conversation(kind, seed, map_path):
    """Return counts of what was tried. It writes a file in the working folder."""
    talk = Conversation(kind, seed).play()
    check_counts(talk)
    check_values(talk)
    if kind in LISTENERS:
        check_splits(talk)
    check_capture(talk, map_path)
    return talk.tally


def _held_bytes(session):
    seen, waiting, total = set(), [session], 0
    while waiting:
        one = waiting.pop()
        if id(one) not in seen and not (callable(one) or isinstance(one, type(sys))):
            seen.add(id(one))
            total += sys.getsizeof(one)
            waiting += gc.get_referents(one)
    return total


def check_flood(kind, seed, count):
    """An end that is sent damaged frames without a pause holds no more after twice as many."""
    talk = Conversation(kind, ROUND * seed).play()
    rng, now_ns = talk.rng, START_NS
    for recorded in talk.sessions[:2]:
        sound = [arguments[0] for name, arguments in recorded.calls if name == "feed"]
        session, sizes = recorded.make(), []
        for number in range(2 * count if sound else 0):
            now_ns += 1_000_000
            frame = sound[number % len(sound)]
            frame = rng.choice([frame, frame, falsified(kind, rng, frame), noisy(rng, frame)])
            if any(isinstance(one, Broken) for one in [*session.feed(frame, now_ns), *session.tick(now_ns)]):
                session = recorded.make()
            session.take_outgoing()
            if (number + 1) % count == 0:
                sizes.append(_held_bytes(session))
        assert not sizes or sizes[1] - sizes[0] < 20_000, f"its memory grew from {sizes[0]:,} to {sizes[1]:,} bytes"
    return Counter({"frames in floods": 4 * count})
