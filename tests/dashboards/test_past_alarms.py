"""The console's page of past alarms, in a real browser."""

import urllib.error
import urllib.request

import pytest
from pasts import BENCH, at, fault, past_run
from support import GRID, LiveBench, until

from gridbench.dashboards.console.server import ConsoleServer

NAME = '<b>x</b>", y'
LAB = BENCH | {"sources": {NAME: GRID}, "detectors": {"fault": {"model": "ninebus-hardened", "source": NAME}}}


def test_past_alarms_of_this_bench_lead_to_their_close_ups(page):
    past_run(0, 10, fault(5), bench=LAB)
    past_run(500, 10, {"at": 4, "for": 2, "attack": "gradient", "against": "fault", "budget": 5}, bench=LAB)
    past_run(100, 10, fault(5), bench=BENCH | {"name": "other"})
    said = []
    with ConsoleServer("0", said.append) as server, LiveBench(LAB, None, observers=[server]):
        until(lambda: said)
        page.goto(server.url)
        page.goto(server.url + page.get_attribute("#past-alarms", "href"))
        page.wait_for_selector("#listed tr")
        rows = page.locator("#listed tr").all_inner_texts()
        assert ["raised by an attack" in row for row in rows] == [True, False]
        assert NAME in rows[0]
        page.fill("[name=to]", at(100))
        page.click("#times button")
        until(lambda: page.locator("#listed tr").count() == 1)
        page.click("#listed a")
        page.wait_for_selector("#close-up-1 .drawing svg")
        assert "fault raised an alarm" in page.inner_text("#close-up-1 h3")
        page.goto(f"{server.url}alarms.html?from=whenever")
        until(lambda: "is not a time" in page.inner_text("#problem"))
        for path in ("api/alarms", "close-up?start=1&end=2"):
            with pytest.raises(urllib.error.HTTPError, match="403"):
                urllib.request.urlopen(
                    urllib.request.Request(server.url + path, headers={"Origin": "http://127.0.0.1:1"})
                )


def test_of_alarms_that_come_close_together_each_link_leads_to_its_own(page):
    twins = LAB | {"detectors": dict.fromkeys(("first", "second"), LAB["detectors"]["fault"])}
    past_run(0, 30, fault(5), fault(18), bench=twins)
    said = []
    with ConsoleServer("0", said.append) as server, LiveBench(twins, None, observers=[server]):
        until(lambda: said)
        page.goto(f"{server.url}alarms.html")
        page.wait_for_selector("#listed tr")
        time, _, detector, *_ = page.locator("#listed tr").first.locator("td").all_inner_texts()
        page.click("#listed a")
        page.wait_for_selector("details[open]:has(:target) .drawing svg")
        heading = page.inner_text(":target h3")
        assert heading.startswith(f"{detector} raised an alarm")
        assert f":{time.split()[1][-2:]} UTC" in heading
