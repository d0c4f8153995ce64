from gridbench.core.streams import Group
from gridbench.ingest.inbox import Mark
from gridbench.ingest.marks import Marks

GROUP = Group("a", (), 10)


def labels(marks, *seconds, stream="a/1"):
    return [(marks.truth_at(GROUP, stream, round(second * 1e9)) or [None])[0] for second in seconds]


def made(*marks):
    result = Marks()
    for second, mark in marks:
        result.add(mark, round(second * 1e9))
    return result


def test_a_mark_that_ends_leaves_an_unlabelled_stream_unlabelled():
    marks = made((1, Mark(None, "kettle", 1, True)))
    assert labels(marks, 0.5, 1.5, 2, 99, 1.9) == [None, "kettle", None, None, "kettle"]
    assert marks.unknown_at(GROUP, "a/1", 3 * 10**9) == ("", 2 * 10**9)


def test_the_mark_that_it_covered_holds_again_from_its_end():
    marks = made((1, Mark(None, "normal", None, True)), *((2 + n, Mark("a", "kettle", 0.5, True)) for n in range(600)))
    assert labels(marks, 601.2, 601.7) == ["kettle", "normal"]
    assert marks.truth_at(GROUP, "a/1", 700 * 10**9) == ("normal", 6015 * 10**8)


def test_clearing_ends_the_marks_made_by_hand_and_leaves_those_of_a_topic():
    by_hand = (2, Mark(None, "kettle", None, True))
    marks = made((1, Mark("a/1", "pump")), by_hand, (3, Mark("a", None, None, True)))
    assert labels(marks, 1.5, 2.5, 3.5) == ["pump", "kettle", "pump"]
    assert labels(marks, 2.5, 3.5, stream="a/2") == ["kettle", None]
    assert marks.truth_at(Group("b", (), 10), "b", 4 * 10**9) == ("kettle", 2 * 10**9)
