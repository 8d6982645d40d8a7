"""Fixtures and helpers for the tests that drive the front end."""

import io
import itertools
import json
import math
import re
import shutil
import struct

import numpy as np
import pandas as pd
import pytest

HOSTILE = "</script><img src=x onerror=alert(1)><!-- $title \"'&amp;"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture
def sweep(log):
    """Eight configs and three seeds. Validation is best at step 3, and best of all for lr=0.01, depth=2."""
    for lr, depth, seed in itertools.product([0.001, 0.01, 0.1, 1], [2, 10], range(3)):
        floor = abs(math.log10(lr) + 2.2) + depth / 100 + seed / 1000
        results = [{"val/loss": floor + abs(step - 3), "test/acc": step / 10 - seed / 100} for step in range(1, 6)]
        log(f"lr{lr}-d{depth}-s{seed}", results, {"lr": lr, "depth": depth, "seed": seed, "data": "digits"})


@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import expect, sync_playwright

    path = shutil.which("chromium")
    assert path, "These tests need chromium on the PATH."
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET)
        yield browser
        browser.close()


@pytest.fixture
def visit(chromium):
    """Opens a file or a URL. The test fails on a script's error, a dialog, or a request to anywhere else."""
    contexts, trouble = [], []

    def go(place, state="", **options):
        url = place if isinstance(place, str) else place.resolve().as_uri()
        ours = (url.partition("?")[0], "data:", "blob:")
        options = {"viewport": {"width": 1280, "height": 900}, "offline": url.startswith("file:"), **options}
        contexts.append(chromium.new_context(**options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: trouble.append(error.stack))
        page.on("dialog", lambda dialog: trouble.append(dialog))
        page.on("console", lambda said: "Failed to load resource" in said.text or trouble.append(said.text))
        page.on("request", lambda request: request.url.startswith(ours) or trouble.append(request.url))
        page.goto(f"{url}#{state}" if state else url)
        return page

    yield go
    for context in contexts:
        context.close()
    assert not trouble


def expect(locator):
    from playwright.sync_api import expect

    return expect(locator)


def ids(api, **asked):
    trials = api.get("trials", params=asked).json()["trials"]
    return dict(zip(trials["name"], trials["id"], strict=True))


def curves(api, key, subjects, **asked):
    """Decoded as the manual says."""
    data = api.post("curves", json={"keys": [key], "subjects": subjects, **asked}).raise_for_status().content
    (length,) = struct.unpack_from("<I", data)
    lines, numbers = json.loads(data[4 : 4 + length]), iter(np.frombuffer(data, "<f8", offset=4 + length).tolist())
    return [line | {part: [next(numbers) for _ in range(line["points"])] for part in line["parts"]} for line in lines]


def data_of(path):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', path.read_text(encoding="utf-8"))[1])


def names(page):
    return page.locator("aside [data-action=open]")


def column(page, title):
    """The cells that a grid has drawn in the column of that title, wherever it stands by then."""
    heading = f"ancestor::table/thead/tr/th[@title={json.dumps(title)}]"
    return page.locator(f"xpath=//tr/td[{heading} and position() = count({heading}/preceding-sibling::th) + 1]")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def checkbox(page, name):
    return page.get_by_role("checkbox", name=name, exact=True)


def go_to(page, screen):
    page.get_by_role("navigation").get_by_role("link", name=screen, exact=True).click()


def from_menu(page, opener, item):
    button(page, opener).click()
    button(page.locator(".menu:popover-open"), item).click()


def submit(page, verb):
    button(page.get_by_role("dialog"), verb).click()
    expect(page.locator("dialog")).to_have_count(0)


def downloaded(page, control):
    with page.expect_download() as download:
        control.click()
    return download.value


def exported(page, path):
    button(page, "Views").click()
    downloaded(page, button(page, "Export as an HTML report")).save_as(path)
    return path


def chart(page, key):
    """Its card, once it is drawn."""
    card = page.locator("figure").filter(has=page.get_by_role("img", name=key, exact=True)).first
    card.scroll_into_view_if_needed()
    expect(card.get_by_role("img")).to_have_attribute("aria-busy", "false")
    return card


def saved(page, key, ending):
    chart(page, key).get_by_role("button").click()
    return downloaded(page, button(page.locator(".menu:popover-open"), f"Save as {ending}")).path().read_bytes()


def points(page, key):
    """What a chart draws."""
    return pd.read_csv(io.BytesIO(saved(page, key, "CSV")))


def drag(page, plot, start, end):
    """Between two spots, each given as shares of the plot's width and height."""
    box = plot.bounding_box()
    for (across, down), press in ((start, page.mouse.down), (end, page.mouse.up)):
        page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"])
        press()


@pytest.fixture
def study(log):
    """Two methods on two tasks, with two rates and three seeds. Validation prefers lr=0.1, and the test lr=1."""
    for method, task, lr, seed in itertools.product(["adam", HOSTILE], ["cats", "dogs"], [0.1, 1], range(3)):
        score = 0.5 + 0.2 * (method == "adam") + 0.1 * (task == "dogs") + seed / 100
        config = {"lr": lr, "seed": seed, "task": task, "method": method}
        log(f"{method[-4:]}-{task}-{lr}-{seed}", [{"val/acc": score - lr / 20, "test/acc": score + lr / 10}], config)
