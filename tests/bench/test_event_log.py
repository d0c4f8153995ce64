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
