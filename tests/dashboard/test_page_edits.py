"""The page changes trials and saved views, in Chromium, on both databases."""

import re

import pytest

from resultstore.admin import housekeeping
from resultstore.dashboard.changes import Changes
from tests.dashboard.browsing import (
    HOSTILE,
    button,
    checkbox,
    column,
    data_of,
    expect,
    exported,
    from_menu,
    names,
    submit,
)
from tests.studies import fill, trial
from tests.support import wait_until

pytestmark = pytest.mark.browser


def test_trial_is_edited_and_a_view_is_saved_and_exported(store, served, log, visit, tmp_path):
    for name, losses in {"a": (1, 5), "b": (2, 3), "secret": (9, 9)}.items():
        log(name, [{"loss": loss} for loss in losses])
    page = visit(served.url, "screen=trial")
    page.get_by_role("button", name="Edit").click()
    page.get_by_label("Name", exact=True).fill("a")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("dialog .problem")).not_to_be_empty()
    page.get_by_label("Name", exact=True).fill("kept")
    page.get_by_role("dialog").get_by_label("Note").fill(HOSTILE)
    page.get_by_role("button", name="Save").click()
    expect(names(page)).to_have_text(["kept", "a", "secret"])
    assert store.trial("kept").tags == {"note": HOSTILE}

    page.get_by_role("link", name="Curves").click()
    page.get_by_label("Score").select_option("best")
    page.get_by_label("Filter trials").fill("loss<8")
    expect(names(page)).to_have_text(["a", "kept"])
    page.get_by_role("button", name="Views").click()
    page.get_by_role("button", name="Save this view").click()
    page.get_by_label("Name", exact=True).fill("best")
    page.keyboard.press("Enter")
    expect(page.locator("dialog")).to_have_count(0)
    page = visit(served.url)
    page.get_by_role("button", name="Views").click()
    page.get_by_role("button", name="best", exact=True).click()
    expect(names(page)).to_have_text(["a", "kept"])
    report = exported(page, tmp_path / "view.html")
    assert "secret" not in str(data_of(report))
    expect(visit(report).locator("aside td.score")).to_have_text(["1", "2"])


def test_tag_with_no_value_is_set_and_only_its_own_button_removes_it(store, served, log, visit):
    log("a", [{"loss": 1}], tags={"paper": "yes", "other": "x"}), log("b", [{"loss": 2}])
    page = visit(served.url, "screen=trial")

    def tags_after(verb, said):
        submit(page, verb)
        expect(page.get_by_text(said)).to_be_visible()
        return [store.trial(name).tags for name in "ab"]

    checkbox(page, "Select all").click()
    button(page, "Tag").click()
    page.get_by_label("New tag").fill("paper")
    assert tags_after("Save", "Tagged 2") == [{"paper": "", "other": "x"}, {"paper": ""}]
    page.get_by_role("button", name="Edit").click()
    page.get_by_label("other", exact=True).fill("")
    page.get_by_role("button", name="Remove the tag paper").click()
    assert tags_after("Save", "Changed 1") == [{"other": ""}, {"paper": ""}]
    from_menu(page, "More for the selection", "Remove a tag…")
    page.locator("dialog select").select_option("paper")
    assert tags_after("Remove", "Took the tag off 2") == [{"other": ""}, {}]


@pytest.mark.parametrize("key", ["note", "notes"])
def test_long_note_is_edited_whole(store, served, log, visit, key):
    tags = {key: "A first line.\n" + "word " * 160, "long": "two\r\nlines"}
    log("a", [{"loss": 1}], tags=tags)
    page = visit(served.url, "screen=trial")
    page.get_by_role("button", name="Edit").click()
    page.get_by_role("dialog").get_by_label("Note").press("Control+End")
    page.keyboard.type("more")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Changed 1 trial")).to_be_visible()
    assert store.trial("a").tags == tags | {key: tags[key] + "more"}


def test_deleted_view_comes_back_and_opens_after_its_experiment_is_renamed(store, served, log, visit):
    log("a", [{"loss": 1}]), log("b", [{"loss": 1}], experiment="later")
    store.save_view("mine", "experiment=exp")
    page = visit(served.url)
    page.get_by_role("button", name="Views").click()
    page.get_by_role("button", name="Delete the view mine").click()
    expect(page.get_by_role("button", name="Undo")).to_be_visible()
    assert store.saved_views() == {}
    page.get_by_role("button", name="Undo").click()
    wait_until(store.saved_views)
    store.rename_experiment("exp", "renamed")
    page.get_by_role("button", name="Views").click()
    page.get_by_role("button", name="mine", exact=True).click()
    expect(names(page)).to_have_text(["a"])


def undo(page, said, count):
    toast = page.get_by_role("status").filter(has_text=said)
    button(toast, "Undo").click()
    expect(page.get_by_text(f"Undid the change to {count}.").last).to_be_visible()


@pytest.fixture
def two_of_three(served, log, visit):
    """A page on which a and c are selected, and c is hidden."""
    for loss, name in enumerate("abc"):
        log(name, [{"loss": loss}], tags={"paper": "old"} if name == "a" else {})
    page = visit(served.url, "screen=trials")
    for name in "Select a", "Select c", "Show c":
        checkbox(page, name).click()
    expect(page.get_by_role("toolbar", name="Selection")).to_contain_text("2 selected")
    return page


def test_selection_is_tagged_and_undo_brings_back_each_old_value(store, two_of_three):
    page = two_of_three
    button(page, "Tag").click()
    page.get_by_label("New tag").fill("paper")
    page.get_by_label("Its value").fill("new")
    submit(page, "Save")
    expect(column(page, "tags")).to_have_text(["paper: new", "", "paper: new"])
    undo(page, "Tagged 2 trials", "2 trials")
    expect(column(page, "tags")).to_have_text(["paper: old", "", ""])
    assert [store.trial(name).tags for name in "abc"] == [{"paper": "old"}, {}, {}]


def test_selection_is_moved_unless_a_name_is_taken_and_undo_moves_it_back(store, log, two_of_three):
    page = two_of_three
    log("c", [{"loss": 1}], experiment="taken")
    button(page, "Move").click()
    page.get_by_label("To experiment").fill("taken")
    page.keyboard.press("Enter")
    expect(page.locator("dialog .problem")).to_contain_text("'c'")
    page.get_by_label("To experiment").fill("kept")
    submit(page, "Move")
    expect(names(page)).to_have_text(["b"])
    assert sorted(store.trials("kept")["trial"]) == ["a", "c"]
    undo(page, "Moved 2 trials", "2 trials")
    expect(names(page)).to_have_text(["a", "b", "c"])
    assert len(store.trials("exp")) == 3


def test_selection_is_archived_and_comes_back_by_undo_or_by_unarchiving(store, two_of_three):
    page = two_of_three
    button(page, "Archive").click()
    expect(names(page)).to_have_text(["b"])
    assert store.best("loss", "min").trial == "b"
    undo(page, "Archived 2 trials", "2 trials")
    expect(names(page)).to_have_text(["a", "b", "c"])

    checkbox(page, "Select all").click()
    button(page, "Archive").click()
    button(page, "Show archived trials").click()
    checkbox(page, "Select c").click()
    from_menu(page, "More for the selection", "Unarchive")
    expect(page.get_by_text("Unarchived 1 trial")).to_be_visible()
    assert store.best("loss", "min").trial == "c"


def test_long_change_shows_its_progress_and_can_be_stopped_and_undone(store, served, log, visit, monkeypatch):
    def edit(database, edits, real=housekeeping.edit):
        """The second batch lasts until the change is stopped."""
        batches.append(len(edits))
        if len(batches) == 2:
            wait_until(lambda: started[0].stopped.is_set())
        return real(database, edits)

    def start(self, edits, real=Changes.start):
        started.append(real(self, edits))
        return started[-1]

    fill(store, [trial("m", "t", seed, seed) for seed in range(150)])
    batches, started = [], []
    monkeypatch.setattr(housekeeping, "edit", edit)
    monkeypatch.setattr(Changes, "start", start)
    page = visit(served.url, "screen=trials")
    checkbox(page, "Select all").click()
    button(page, "Archive").click()
    expect(page.get_by_text("Changing: 1 of 150 trials")).to_be_visible()
    expect(page.get_by_role("progressbar")).to_have_attribute("value", "1")
    expect(page.locator(".summary b")).to_have_text("149 trials")
    button(page, "Stop and undo").click()
    expect(page.locator(".toast")).to_have_text([re.compile(f"Undid the change to {sum(batches[:2])} trials")])
    expect(page.locator(".summary b")).to_have_text("150 trials")
    assert store.best("score", "min").config["seed"] == 0 and store.best("score", "max").config["seed"] == 149


def test_read_only_dashboard_offers_no_change(store, log, visit):
    log("a", [{"loss": 1}])
    with store.ui(0, read_only=True) as served:
        page = visit(served.url, "screen=trial")
        checkbox(page, "Select a").click()
        expect(
            page.get_by_role("toolbar", name="Selection").get_by_role(
                "button", name=re.compile("^(Compare|Tag|Move|Archive)$")
            )
        ).to_have_text(["Compare"])
        expect(button(page, "Its curves")).to_be_visible()
        expect(button(page, "Edit")).to_have_count(0)
        page.close()


def test_page_follows_a_move_that_empties_its_experiment_and_the_undo_too(store, served, log, visit):
    log("a", [{"loss": 1}]), log("b", [{"loss": 2}])
    page = visit(served.url, "screen=trials")
    checkbox(page, "Select all").click()
    button(page, "Move").click()
    page.get_by_label("To experiment").fill("new")
    submit(page, "Move")
    expect(page).to_have_url(re.compile("experiment=new"))
    expect(names(page)).to_have_text(["a", "b"])
    button(page, "Undo").click()
    expect(page).to_have_url(re.compile("experiment=exp"))
    expect(names(page)).to_have_text(["a", "b"])


def test_selection_says_what_is_not_listed_and_does_not_grow_under_another_ranking(store, served, log, visit):
    log("a", [{"loss": 1, "acc": 1}]), log("b", [{"loss": 2, "acc": 2}])
    page = visit(served.url, "screen=trials")
    checkbox(page, "Select a").click()
    page.get_by_label("Filter trials").fill("loss > 1")
    expect(page.get_by_role("toolbar", name="Selection")).to_contain_text("1 selected, 1 not listed")
    expect(checkbox(page, "Select all")).not_to_be_checked()

    page = visit(served.url, 'screen=trials&metric=loss&scope=best&all=9&brushes=["result/loss:best","range",0,1]')
    expect(names(page)).to_have_text(["a"])
    page.get_by_label("Rank by").select_option("acc")
    expect(names(page)).to_have_text(["b", "a"])
    expect(page.get_by_role("toolbar", name="Selection")).to_be_hidden()
