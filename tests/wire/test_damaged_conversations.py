"""A few of the conversations that benchmarks/fuzz.py plays by the thousand."""

import random
from collections import Counter
from datetime import UTC

import pytest
from conversations import START_NS, Conversation, check_conversation, check_flood
from damage import MAPS, falsified, noisy
from fakes import Listener
from substations import Reader
from support import until, write_yaml

from gridbench.wire.dnp3 import inputs
from gridbench.wire.dnp3.application import ASKS_CONFIRM, IS_UNASKED, UNSOLICITED, WHOLE, Fragment
from gridbench.wire.dnp3.link import DATA, LinkFrame, LinkFramer
from gridbench.wire.dnp3.maps import Dnp3Settings
from gridbench.wire.dnp3.master import Dnp3Master
from gridbench.wire.frames import Garbage
from gridbench.wire.iec104 import apci, asdu
from gridbench.wire.iec104.maps import Iec104Settings
from gridbench.wire.iec104.master import Iec104Master
from gridbench.wire.points.records import Broken, Update, Updates


@pytest.mark.parametrize("kind", MAPS)
def test_no_split_changes_the_news_and_damage_is_counted_and_gives_no_wrong_value(kind, tmp_path):
    map_path = write_yaml(tmp_path / "map.yaml", MAPS[kind])
    tried = sum((check_conversation(kind, seed, map_path) for seed in range(8)), Counter())
    for what in ("damaged frames", "values checked", "commands", "rows"):
        assert tried[what] > 10, what


def test_messages_of_iec104_that_are_read_as_one_give_what_each_gives_alone():
    sent = [Update(key, key / 4, 0, START_NS) for key in range(65_500, 65_570)]
    messages = list(asdu.asdus_of("float", sent, asdu.Asdu(0, asdu.SPONTANEOUS, 1, b""), UTC))
    messages[2:2] = [messages[0][:-1]] * 2
    stream = b"".join(apci.encode(number << 1, 0, one) for number, one in enumerate(messages))
    news = Iec104Master(Iec104Settings(), None, 0).feed(stream, 0)
    assert [update for one in news if isinstance(one, Updates) for update in one.updates] == sent
    assert [one.reason for one in news if isinstance(one, Garbage)] == ["bad_message"] * 2


def test_dnp3_counts_a_few_stray_bytes_at_once():
    assert LinkFramer().feed(b"abc\x05") == [Garbage("bad_start", b"abc")]


def test_a_device_of_dnp3_that_only_repeats_itself_is_no_steady_value():
    event = inputs.encode(inputs.STAMPED["float"], [Update(0, 1.5, 0, None)])
    unasked = Fragment(WHOLE | ASKS_CONFIRM | IS_UNASKED, UNSOLICITED, event)
    frame = LinkFrame(DATA, 1, 1024, b"\xc0" + unasked.encode()).encode()
    master = Dnp3Master(Dnp3Settings(), None, 0, expire_s=3, may_write=False)
    news = [master.feed(frame, second * 10**9) for second in (0, 1, 3, 4)]
    assert [[type(one) for one in some] for some in news] == [[Updates], [], [], [Broken]]


@pytest.mark.parametrize("kind", MAPS)
def test_a_flood_of_damaged_frames_takes_no_more_and_more_memory(kind):
    check_flood(kind, seed=0, count=200)


@pytest.mark.parametrize("kind", ["iec104", "dnp3"])
def test_the_thread_of_a_source_lives_through_damage(kind):
    rng = random.Random(0)
    sound = [one.data for one in Conversation(kind, 0).play().passed if not one.is_of_client][:30]

    def serve(link):
        link.recv(100)
        link.sendall(b"".join(rng.choice([one, noisy(rng, one), falsified(kind, rng, one)]) for one in sound))
        link.recv(100)

    with Listener(serve) as device, Reader(kind, device.url, MAPS[kind]) as reader:
        until(lambda: device.clients >= 2 and reader.rejected)
        assert reader.link.source.running
    assert "error" not in [failure.reason for failure in reader.failures]
