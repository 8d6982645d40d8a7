"""What the dashboard's benchmark does to a long list of trials and to a table of many rows."""

from typing import NamedTuple


class LongList(NamedTuple):
    name: str
    state: str
    grid: str  # A CSS selector.
    size: int
    actions: dict[str, tuple[str, str]]  # A column's title with no text, or a box's label and what is typed in it.

    @property
    def ready(self):
        return f"{self.grid}[aria-busy=false] td.number"

    def shapes(self, share):
        sizes = (round(self.size * share / 100), round(self.size * share))
        return [(size, 5, 10) if self.name == "trials" else (1, size, 0) for size in sizes]


LISTS = [
    LongList(
        "trials",
        "screen=trials",
        "aside .grid",
        100_000,
        {
            "sort by a metric": ("val/m3 (last)", ""),
            "sort by a config key": ("lr", ""),
            "sort by name": ("trial", ""),
            "filter on a metric and a config key": ("Filter trials", "val/m2 > 2.05 and lr < 0.01"),
            "search for a word": ("Filter trials", "t12"),
        },
    ),
    LongList(
        "rows",
        "screen=tables",
        "main .grid",
        1_000_000,
        {
            "sort by a number": ("loss", ""),
            "filter on numbers": ("Filter rows", "correct = 0 and loss > 0.9"),
            "the first search": ("Search rows", "1234"),
            "a later search": ("Search rows", "4321"),
            "the first sort by text": ("answer", ""),
        },
    ),
]

_ACT = """async ([selector, name, text]) => {
    const grid = document.querySelector(selector), frame = () => new Promise(requestAnimationFrame);
    const [before, started] = [grid.textContent, performance.now()];
    if (text) {
        const box = Object.assign(document.querySelector(`[aria-label="${name}"]`), { value: text });
        box.dispatchEvent(new Event("input"));
    } else {
        const heading = [...grid.querySelectorAll("th")].find((one) => (one.title || one.textContent) == name);
        heading.querySelector("button").click();
    }
    if (grid.ariaBusy != "true") throw new Error(`${name} asked for nothing.`);
    await new Promise((done) => {
        new MutationObserver(() => grid.ariaBusy == "false" && done()).observe(grid, { attributes: true });
    });
    await frame();
    await new Promise((done) => setTimeout(done));
    const isNew = grid.textContent != before && grid.querySelector("td.number");
    if (text && !isNew) throw new Error(`${text} chose no other rows.`);
    return (performance.now() - started) / 1000;
}"""


def timed(page, one, action):
    """Seconds from the click or the key to the frame that has the new rows. A box is then emptied again."""
    page.wait_for_timeout(300)
    took = page.evaluate(_ACT, [one.grid, *action])
    if action[1]:
        page.get_by_label(action[0]).evaluate("box => { box.value = ''; box.dispatchEvent(new Event('input')) }")
        page.locator(one.ready).first.wait_for()
    return took


def memory(page, one):
    """The bytes of the page's scripts and elements, after it has been scrolled from end to end."""
    for share in range(1, 21):
        page.locator(one.grid).evaluate(f"grid => grid.scrollTop = grid.scrollHeight * {share / 20}")
        page.wait_for_timeout(50)
        page.locator(one.ready).first.wait_for()
    session = page.context.new_cdp_session(page)
    session.send("HeapProfiler.collectGarbage")
    usage = session.send("Runtime.getHeapUsage")
    return usage["usedSize"] + usage["embedderHeapUsedSize"] + usage["backingStorageSize"]
