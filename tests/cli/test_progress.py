from support import until

from gridbench.core import progress


def test_one_long_item_still_shows_how_far_the_work_is(monkeypatch, capsys):
    monkeypatch.setattr(progress, "LINE_EVERY_S", 0.02)
    shown = []
    for item in progress.track(range(4), "Working"):
        if item == 1:
            until(lambda: shown.append(capsys.readouterr().err) or "25%" in "".join(shown))
    assert "Working: 25% after" in "".join(shown)


def test_quick_work_shows_nothing(capsys):
    assert list(progress.track(range(4), "Working")) == [0, 1, 2, 3]
    assert capsys.readouterr().err == ""
