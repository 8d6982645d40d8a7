"""Attachments, system samples and console lines have every guarantee of a number."""

import json
import math
import os
from pathlib import Path

import pytest

from resultstore import Attachment, File, Store
from resultstore.errors import NotFoundError
from tests.admin.test_merge import content
from tests.support import run_forked

BINS = json.dumps({"edges": [0, 0.1, 2.5], "counts": [3, 4], "not_finite": 0}).encode()


def blob(data, caption=None):
    return Attachment("image", "image/png", data, caption)


@pytest.fixture
def filled(logger, store):
    Path("ck.pt").write_text("weights")
    with logger() as log:
        log.on_result({"x": 1, "pair": [blob(b"one", "a\0b"), {"inner": blob(b"two")}], "again": blob(b"one")})
        log.on_result({"x": 3, "bins": Attachment("histogram", "application/json", BINS)})
        log.on_result({"x": 2, "checkpoint": File("ck.pt", copy=False)})
        log.on_result({"redone": blob(b"three")})
        log.rewind(3)
        log.recorder.sample({"cpu": 12.5, "broken": math.nan})
        log.recorder.print_lines("stdout", ["z", "a\0", "z"])
        log.recorder.attach("code/diff", Attachment("text", "text/plain", b"diff"))
    return store


def test_attachments_come_back_in_results_frames_and_picks(filled):
    first = next(filled.results("a"))
    assert first == {"x": 1, "pair": [blob(b"one", "a\0b"), {"inner": blob(b"two")}], "again": blob(b"one")}
    assert (first["pair"][1]["inner"].read(), filled.progress()["again"][0].read()) == (b"two", b"one")
    assert filled.best("x", "max", scope="best").result["bins"].save("out/bins.json").read_bytes() == BINS
    assert filled.trial("a").last_result["checkpoint"].path == os.path.abspath("ck.pt")
    assert filled.check() == []


def test_views_list_them_and_bytes_are_stored_once(filled):
    listed = filled.attachments()[["key", "position", "step"]].fillna(0).values.tolist()
    assert listed == [
        ["pair", 0, 1],
        ["pair", 1, 1],
        ["again", 0, 1],
        ["bins", 0, 2],
        ["checkpoint", 0, 3],
        ["code/diff", 0, 0],
    ]
    assert filled.read_attachment(filled.attachments(key="again")["sha256"][0]) == b"one"
    assert len(filled.sql("SELECT * FROM contents")) == 5
    assert filled.sql("SELECT step, low, high, count FROM histograms ORDER BY low").values.tolist() == [
        [2, 0, 0.1, 3],
        [2, 0.1, 2.5, 4],
    ]
    assert filled.system()[["key", "value"]].values.tolist() == [["cpu", 12.5]]
    assert filled.console()["line"].tolist() == ["z", "a\0", "z"]
    with pytest.raises(NotFoundError, match="Closest: 'again'"):
        filled.attachments(key="agian")


def test_they_travel_in_a_merge_and_a_move_once(filled, log, new_url):
    with Store.create(new_url()) as other:
        other.merge(filled), other.merge(filled)
        assert content(other) == content(filled)
    log("b", [{"z": 1}], experiment="new")
    filled.move("a", "new")
    assert (next(filled.results("a"))["again"].read(), len(filled.attachments()), filled.check()) == (b"one", 6, [])


@pytest.mark.parametrize("offline", [False, True])
def test_attachment_survives_a_kill(url, offline):
    script = f"""
        from resultstore import Attachment
        log = SQLLogger(store=sys.argv[1], trial="a", offline={offline})
        log.on_result({{"file": Attachment("file", "text/plain", b"kept")}}), os._exit(1)
    """
    run_forked(script, url), Store.sync(url)
    with Store(url) as store:
        assert next(store.results("a"))["file"].read() == b"kept"


def test_deleting_a_trial_frees_the_contents_that_only_it_used(filled, log):
    log("b", [{"image": blob(b"two"), "large": blob(os.urandom(1000))}])
    filled.delete("a")
    assert sorted(map(len, filled.sql("SELECT data FROM contents")["data"])) == [3, 1000]


def test_attachment_of_a_step_is_in_its_pick_and_in_no_frame_and_is_superseded_with_it(logger, store, new_url):
    with logger() as first:
        for step in (1, 2, 3):
            first.on_result({"x": step}), first.recorder.attach("checkpoint", blob(b"first %d" % step), step)
        first.rewind(2)
    with logger(resume_from=1) as second:
        second.on_result({"x": 9})
    with Store.create(new_url()) as merged:
        merged.merge(store)
        for one in (store, merged):
            assert one.best("x", "min", scope="best").result["checkpoint"].read() == b"first 1"
            assert (one.best("x", "max").result, one.attachments()["step"].tolist()) == ({"x": 9}, [1])
            assert one.progress().shape == (2, 6)
