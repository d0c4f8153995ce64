import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gridbench.bench.running.mailbox import MAILBOX, Mailbox, ask, is_live
from gridbench.core.errors import BadInput, ServiceFailed
from gridbench.core.settings import Settings


class Number(Settings):
    value: int


def wait_until(condition):
    deadline_s = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.01)


@pytest.fixture
def mailbox(tmp_path):
    mailbox = Mailbox(tmp_path)
    mailbox.handle("double", Number, lambda number, sender: [2 * number.value, sender.is_owner])
    with mailbox.opened():
        wait_until(lambda: is_live(tmp_path))
        yield mailbox
    assert not (tmp_path / MAILBOX).exists()


def leave(folder, kind, age_s=0, mode=0o644):
    draft = folder / "draft"
    draft.write_text(json.dumps({"kind": kind, "settings": {"value": 1}}))
    draft.chmod(mode)
    os.utime(draft, (time.time() - age_s,) * 2)
    return draft.rename(folder / MAILBOX / "1.request")


def test_a_request_gets_its_handlers_answer_or_its_refusal(mailbox, tmp_path):
    def fail(number, sender):
        raise ServiceFailed("the disk is full")

    mailbox.handle("fail", Number, fail)
    assert ask(tmp_path, "double", {"value": 4}) == [8, True]
    with pytest.raises(BadInput, match="double: value: this setting is required"):
        ask(tmp_path, "double", {})
    with pytest.raises(BadInput, match="unknown kind of request 'dubble'"):
        ask(tmp_path, "dubble", {})
    with pytest.raises(ServiceFailed, match="the disk is full"):
        ask(tmp_path, "fail", {"value": 1})


def test_a_slow_handler_holds_up_no_other_request(mailbox, tmp_path):
    begun, released = threading.Event(), threading.Event()
    mailbox.handle("slow", Number, lambda number, sender: begun.set() or released.wait(20))
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(ask, tmp_path, "slow", {"value": 1})
        assert begun.wait(20)
        assert ask(tmp_path, "double", {"value": 1}) == [2, True]
        released.set()
        assert slow.result() is True


def test_a_stale_request_is_never_carried_out(mailbox, tmp_path):
    taken = []
    mailbox.handle("keep", Number, lambda number, sender: taken.append(number.value))
    request = leave(tmp_path, "keep", age_s=60)
    wait_until(lambda: not request.exists())
    ask(tmp_path, "keep", {"value": 2})
    assert taken == [2]


def test_a_request_that_others_could_have_changed_is_not_the_owners(mailbox, tmp_path):
    answer = leave(tmp_path, "double", mode=0o664).with_suffix(".answer")
    wait_until(answer.exists)
    assert json.loads(answer.read_text()) == {"answer": [2, False]}
    answer.unlink()
