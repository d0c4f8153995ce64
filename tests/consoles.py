"""A live bench with its console, and what an operator does and sees there."""

from contextlib import contextmanager

from support import GRID, LiveBench, until

from gridbench.dashboards.console.server import ConsoleServer

NAME = '<b>x</b>", y'
BENCH = {
    "sources": {NAME: GRID, "outlet": {"kind": "fdr", "emulate": {}}},
    "detectors": {
        "plain": {"model": "ninebus-plain", "source": NAME},
        "fault": {"model": "ninebus-hardened", "source": NAME},
        "guarded": {"model": "ninebus-hardened", "source": NAME, "guard": {"liars": 1}},
        "load": {"model": "load-change", "source": "outlet"},
    },
}


@contextmanager
def console(bench=BENCH, page=None, drill=None, address="0", out="run", **options):
    said = []
    with (
        ConsoleServer(address, said.append) as server,
        LiveBench(bench, out, drill, observers=[server], **options) as live,
    ):
        live.server, live.address = server, until(lambda: said)[0].split()[1]
        if page:
            page.goto(live.address)
            page.wait_for_selector("#kind option", state="attached")
        yield live


def lead(page, name):
    """A detector's leading figure, and its colour."""
    shown = "all => all.flatMap((one) => [one.textContent, one.classList[1]])"
    found = page.eval_on_selector_all(f"[data-name={name}] .lead", shown)
    if not found or not found[0][0].isdigit():
        return float("nan"), ""
    return float(found[0].rstrip("%")), found[1]


def marked(page, mark):
    return sorted(page.eval_on_selector_all(f"#diagram .{mark}", "all => all.map((part) => part.dataset.part)"))


def choose(page, kind, *channels):
    page.select_option("#kind", label=kind)
    for chip in page.locator("#channels button:visible").all() if channels else ():
        if (chip.get_attribute("aria-pressed") == "true") != (chip.inner_text() in channels):
            chip.click()


def accepted(page, act, is_done):
    """Act until it is done. A busy machine may make the bench refuse a click as late, and then one clicks again."""
    while True:
        page.wait_for_selector("body:not(.stale)")
        page.eval_on_selector("#problem", "one => one.replaceChildren()")
        act()
        until(lambda: is_done() or page.text_content("#problem"))
        if "so nothing was" not in page.text_content("#problem"):
            return page.text_content("#problem")


def start(page, kind, *channels, size=None):
    choose(page, kind, *channels)
    if size is not None:
        page.fill("#new-size [type=number]", str(size))
    rows = page.locator("#running li:not(.scripted)")
    before = rows.count()
    assert accepted(page, lambda: page.click("#start"), lambda: rows.count() > before) == ""


def press(page, button, logged):
    """Press one of the plant's buttons, and wait until the event log has some words."""
    problem = accepted(
        page, lambda: page.click(f"button:text-is('{button}')"), lambda: logged in page.inner_text("#log")
    )
    assert problem == ""


def aim(page, name):
    page.select_option("#target", name)
    until(lambda: name in page.inner_text("#attack-on"))


def polls(page, count=2):
    """Pause as a person does, while the page takes news from the bench."""
    for _ in range(count):
        page.wait_for_event("requestfinished", lambda request: "api/state" in request.url)


def stop_all(page):
    while page.locator("#running li").count():
        left = page.locator("#running li").count()
        page.locator("#running button").first.click()
        until(lambda: page.locator("#running li").count() < left)  # noqa: B023 (it is used at once)
