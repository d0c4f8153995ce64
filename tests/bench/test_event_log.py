from gridbench.bench.running.event_log import EventLog
from gridbench.core.notes import Note


def test_an_alarms_class_is_named_only_if_it_adds_something():
    log = EventLog(0)
    log.add(Note(0, "alarm", "grid", "alarm", "relay"))
    log.add(Note(1, "alarm", "grid", "bus_fault", "net"))
    log.add(Note(0, "alarm", "grid", "alarm", "relay", end_ns=2))
    assert [entry.text for entry in log.entries()] == [
        "relay alarms on grid",
        "net alarms on grid: bus_fault",
        "relay no longer alarms on grid",
    ]


def test_alarms_that_share_an_entry_say_so_if_they_came_later():
    log = EventLog(0)
    for unit, time_ns in enumerate((0, 10**8, 13 * 10**8)):
        log.add(Note(time_ns, "alarm", f"wall/{unit}", "alarm", "load"))
    assert [entry.text for entry in log.entries()] == ["load alarms on wall/0 and 2 more (up to 1.3 s later)"]
