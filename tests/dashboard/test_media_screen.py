"""The Media screen, in Chromium."""

import re

import numpy as np
import PIL.Image
import pytest

from resultstore import Image, Video
from tests.dashboard.browsing import button, downloaded, expect

pytestmark = [pytest.mark.browser, pytest.mark.sqlite_only]


@pytest.mark.parametrize("in_a_report", [False, True])
def test_what_the_browser_cannot_show_is_a_named_download_with_the_reason(
    store, served, log, visit, tmp_path, in_a_report
):
    avi, mp4, tiff = (tmp_path / f"file.{ending}" for ending in ("avi", "mp4", "tiff"))
    # Only the videos' headers are right. A browser gives up on them as it does on a codec that it lacks.
    avi.write_bytes(b"RIFF\x24\0\0\0AVI LIST" + bytes(28))
    mp4.write_bytes(b"\0\0\0\x18ftypisom\0\0\2\0isommp41\0\0\0\x10mdatmp4v" + bytes(4))
    PIL.Image.new("L", (3, 3)).save(tiff)
    log("a", [{"val/0": Video(avi), "val/1": Video(mp4), "val/2": Image(tiff)}])
    page = visit(store.report() if in_a_report else served.url, "screen=media")
    for at, path in enumerate([avi, mp4, tiff]):
        shelf = page.locator("main section", has_text=f"val/{at}")
        shelf.scroll_into_view_if_needed()
        expect(shelf).to_contain_text(re.compile(f"This browser cannot (play|show) this {path.suffix[1:].upper()}"))
        download = downloaded(page, shelf.get_by_role("link"))
        assert download.suggested_filename == f"a_val_{at}_step_1{path.suffix}"
        assert download.path().read_bytes() == path.read_bytes()


def test_every_image_of_a_step_and_every_trial_can_be_reached(served, log, visit):
    log("t0", [{"loss": 0, "samples": [Image(np.zeros((2, size)), caption=f"number {size}") for size in range(1, 71)]}])
    for number in range(1, 10):
        log(f"t{number}", [{"loss": number, "samples": Image(np.zeros((2, 2)))}])
    page = visit(served.url, "screen=media")
    expect(page.get_by_role("img", name="number")).to_have_count(64)
    button(page, "Next items of samples").click()
    expect(page.get_by_role("img", name="number")).to_have_count(6)
    page.get_by_role("img", name="number 65").click()
    expect(page.get_by_role("dialog").get_by_role("img")).to_have_js_property("naturalWidth", 65)
    download = downloaded(page, page.get_by_role("dialog").get_by_role("link"))
    assert download.suggested_filename == "t0_samples_step_1_65.png"
    button(page, "Next trials of samples").click()
    expect(page.locator("main figure h3")).to_have_text(["t8", "t9"])
    expect(page.get_by_role("img", name="samples")).to_have_count(2)


def test_key_of_two_kinds_shows_both(served, log, visit):
    log("a", [{"sample": Image(np.zeros((3, 3)))}, {"sample": "could not be drawn"}])
    page = visit(served.url, "screen=media")
    expect(page.get_by_role("img", name="sample")).to_have_js_property("naturalWidth", 3)
    expect(page.locator("main dd")).to_have_text(["could not be drawn"])


def test_step_can_be_typed_and_the_cards_use_the_width(served, logger, visit):
    for name in "ab":
        with logger(name) as one:
            for step in range(100, 600, 100):
                one.on_result({"sample": Image(np.zeros((200, step)))}, step)
    page = visit(served.url, "screen=media")
    page.get_by_label("Type a step for sample").clear()
    page.get_by_label("Type a step for sample").press_sequentially("250")
    expect(page.locator("main figcaption small")).to_have_text(["step 200"] * 2)
    expect(page.get_by_role("img", name="sample").first).to_have_js_property("naturalWidth", 200)
    taken = sum(card.bounding_box()["width"] for card in page.locator("main figure").all())
    assert taken > 0.9 * page.get_by_role("main").bounding_box()["width"]
