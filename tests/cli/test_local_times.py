"""Times as people type them, against GNU date."""

import os
import subprocess
import time
from unittest import mock

import pytest
from support import program

from gridbench.core.local_times import as_argument, local_time, looks_like_a_time, parse_time


@pytest.fixture(autouse=True)
def _in_berlin():
    with mock.patch.dict(os.environ, TZ="CET-1CEST,M3.5.0,M10.5.0/3"):
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("typed", "for_date"),
    [
        *((text, text) for text in ("2027-01-05", "2027-07-05T14:30", "2027-07-05 14:30:15.25", "14:30")),
        *((text, text) for text in ("2027-07-05T14:30Z", "2027-07-05 14:30 UTC", "2027-07-05T14:30-05:00")),
        *((text, text) for text in ("yesterday 9:05", "last Tuesday", "last saturday 14:00")),
        ("yesterday", "yesterday 0:00"),
        ("sunday", "last sunday"),
    ],
)
def test_a_time_means_what_it_means_to_date(typed, for_date):
    expected_ns = int(subprocess.check_output([program("date"), "-d", for_date, "+%s%N"], env=os.environ))
    assert parse_time(typed, time.time_ns()) == expected_ns
    assert looks_like_a_time(typed)


def test_a_duration_counts_back_and_a_printed_time_reads_back():
    now_ns = parse_time("2027-07-05T14:30", 0)
    assert parse_time("2h", now_ns) == parse_time("120 min ago", now_ns) == now_ns - 7200 * 10**9
    assert local_time(now_ns) == "2027-07-05 14:30:00+02:00"
    assert parse_time(local_time(now_ns), 0) == parse_time(as_argument(now_ns), 0) == now_ns


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        *((text, "is not a time") for text in ("", "5", "20270105", "01/05/2027", "2027-02-30", "25:00", "-2h")),
        ("2027-10-31T02:30", "add its zone"),
        ("2027-03-28T02:30", "add its zone"),
        ("9999-01-01", "between the years"),
    ],
)
def test_what_could_mean_two_things_or_none_is_refused(typed, cause):
    with pytest.raises(ValueError, match=cause):
        parse_time(typed, time.time_ns())
