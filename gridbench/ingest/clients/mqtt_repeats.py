"""Knows a reading that the broker sends again because its acknowledgement was lost, in this run or the one before."""

import hashlib
from collections import OrderedDict

REMEMBERED_READINGS = 65_536  # MQTT can have no more messages unacknowledged
FINGERPRINT_BYTES = 8


class Repeats:
    def __init__(self, handed_over: bytes = b"") -> None:
        starts = range(0, len(handed_over), FINGERPRINT_BYTES)
        self._is_of_this_run = OrderedDict((handed_over[start : start + FINGERPRINT_BYTES], False) for start in starts)

    def has_had(self, topic: str, reading: bytes, is_resent: bool) -> bool:
        """An earlier run's reading counts only if the broker marks it as resent: a recording can be played twice."""
        fingerprint = hashlib.blake2b(topic.encode() + b"\0" + reading, digest_size=FINGERPRINT_BYTES).digest()
        is_of_this_run = self._is_of_this_run.pop(fingerprint, None)
        self._is_of_this_run[fingerprint] = True
        if len(self._is_of_this_run) > REMEMBERED_READINGS:
            self._is_of_this_run.popitem(last=False)
        return is_of_this_run is not None and (is_of_this_run or is_resent)

    def hand_over(self) -> bytes:
        return b"".join(list(self._is_of_this_run))
