"""Reports on paper, from Chromium and from Firefox, and on Firefox's screen."""

import base64
import re

import pytest
from printed import address_of, opened, pages_of

import gridbench
from gridbench.reports.findings import Findings

AXIS = "Seconds into the run"
NUMBERS = ["-1,234,567.25", "99.998%", "1.25e-05", "2019-08-09 15:52:33.5", "0.125 s"]


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """A run with two detectors and more channels than fit on a page, and a table that is short of room."""
    folder = tmp_path_factory.mktemp("printing")
    timeline = [
        {"at": 4, "for": 3, "event": "corridor_fault", "corridor": "1-2"},
        {"at": 3, "for": 5, "attack": "drop", "target": "grid"},
    ]
    expect = [{"detector": name, "metric": "missed_events", "max": 0} for name in ("fault", "plain")]
    drill = {"bench": "ninebus", "duration": 10, "timeline": timeline, "expect": expect}
    findings = Findings("Crowded", "")
    words = "a sentence that takes all the room that it is given " * 6
    findings.table("Numbers", ["Words", "Path", *"ABCDE"], [[words, "/a/long/path" * 12, *NUMBERS]] * 3, text_columns=4)
    return gridbench.run_drill(drill, out=folder / "run"), findings.write(folder / "table")


def assert_each_plot_is_under_its_heading(pdf):
    """On each page, headings of plots and time axes take turns, from a heading to an axis."""
    heading = r"Detector (?:fault|plain) +ninebus|\w+ missed an event.*, at|^ *grid$|Continued: grid"
    seen = []
    for text in pages_of(pdf):
        found = re.findall(f"(?m){heading}|{AXIS}", text)
        assert found[1::2] == [AXIS] * len(found[::2]), text
        assert not text.strip().endswith(("Close-ups", "Sensors")), text
        seen += found[::2]
    assert [one.split()[0] for one in seen] == ["fault", "plain", "Detector", "Detector", "grid", "Continued:"]


def assert_numbers_are_whole(pdf):
    (text,) = (" ".join(re.sub(" +", " ", line) + "\n" for line in page.splitlines()) for page in pages_of(pdf))
    assert [text.count(number) for number in NUMBERS] == [3] * len(NUMBERS)


def test_in_chromium_a_plot_stays_with_its_heading_and_no_number_breaks(page, reports):
    run, table = reports
    assert_each_plot_is_under_its_heading(opened(page, run).pdf(prefer_css_page_size=True))
    assert_numbers_are_whole(opened(page, table).pdf(prefer_css_page_size=True))


def test_firefox_draws_follows_a_link_zooms_and_prints(firefox, reports):
    def printed():
        paper = {"page": {"width": 21.0, "height": 29.7}, "background": True}
        return base64.b64decode(firefox._send_message("WebDriver:Print", paper, key="value"))  # it has no method for it

    def ticks():
        return [float(one.text) for one in firefox.find_elements("css selector", ":target text.tick")]

    run, table = reports
    firefox.set_window_rect(width=1300, height=1000)
    firefox.navigate(address_of(run))
    assert len(firefox.find_elements("css selector", ".drawing svg")) == 5
    assert firefox.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    firefox.find_elements("css selector", "#expectations a")[1].click()
    assert firefox.find_element("css selector", ":target h3").text.startswith("plain missed an event")
    whole = ticks()
    mouse = firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
    drawing = firefox.find_element("css selector", ":target .drawing")
    mouse.pointer_move(-60, 0, origin=drawing).pointer_down().pointer_move(60, 0, origin=drawing).pointer_up().perform()
    assert whole[0] < ticks()[0] < ticks()[-1] < whole[-1]
    assert_each_plot_is_under_its_heading(printed())
    firefox.navigate(address_of(table))
    assert_numbers_are_whole(printed())
