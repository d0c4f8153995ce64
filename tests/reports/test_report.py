import shlex
from pathlib import Path

from support import GRID, cli_json

import gridbench

NAME = '<b>x</b>", $y$'


def test_the_report_opens_offline_and_shows_the_run(page):
    bench = {"sources": {NAME: GRID}, "detectors": {"<i>d": {"model": "ninebus-plain", "source": NAME}}}
    timeline = [
        {"at": 2, "for": 3, "event": "corridor_fault", "corridor": "1-2"},
        {"at": 1, "for": 6, "attack": "drop", "target": NAME, "name": "<script>throw 1</script>"},
    ]
    drill = {"duration": 10, "timeline": timeline, "expect": [{"detector": "<i>d", "metric": "sop", "min": 0.9}]}
    summary = gridbench.run_drill(drill, bench=bench)
    page.goto(Path(summary["report"]).resolve().as_uri())
    scores = summary["detectors"]["<i>d"]
    assert page.inner_text("#verdict") == "Failed"
    assert page.locator("#detectors td").all_inner_texts()[:3] == [
        "<i>d",
        f"{scores['sop']:.3f}",
        f"{scores['misclassification']:.1%}",
    ]
    assert page.locator("#ledger td").all_inner_texts()[:3] == [NAME, "100", "100"]
    assert page.locator("b, i, script").count() == 0 and "missed" in page.inner_text("details")
    clean, attacked = (
        [int(n) for n in table.locator("td").all_inner_texts()] for table in page.locator(".confusion").all()
    )
    assert sum(clean) == sum(attacked) == 91 and attacked[-1] == 30
    assert [svg.bounding_box()["height"] > 200 for svg in page.locator("svg").all()] == [True, True]
    assert cli_json(*shlex.split(page.inner_text("#command"))[1:], code=1)["detectors"] == summary["detectors"]
