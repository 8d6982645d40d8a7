"""The Trial screen, in Chromium."""

import pytest

from resultstore import File
from tests.dashboard.browsing import button, downloaded, expect
from tests.support import start_python, wait_until

pytestmark = [pytest.mark.browser, pytest.mark.sqlite_only]


def fact(page, name):
    return page.locator(f".facts dt:text-is('{name}') + dd")


def tab(page, name):
    page.get_by_role("tab", name=name).click()
    return page.get_by_role("tabpanel")


def test_tabs_hold_the_results_config_logs_system_metrics_and_files(store, served, logger, visit, tmp_path):
    (tmp_path / "notes.txt").write_text("kept")
    with logger("a", {"lr": 0.1, "depth": 2}, system=0.01, console=True) as one:
        one.on_result({"loss": 0.25, "notes": File(tmp_path / "notes.txt")})
        one.on_message("warming up")
        print("a printed line")
        wait_until(lambda: len(store.system()))
    page = visit(served.url, "screen=trial")
    expect(page.get_by_role("tab")).to_have_text(["Overview", "Config", "Logs", "System", "Files"])
    expect(page.get_by_role("tabpanel").get_by_role("row", name="loss")).to_contain_text("0.25")
    expect(tab(page, "Config").locator("td")).to_have_text(["lr", "0.1", "depth", "2"])
    page.get_by_label("Search this tab's keys").fill("lr")
    expect(page.get_by_role("tabpanel").locator("td")).to_have_text(["lr", "0.1"])
    page.get_by_label("Search this tab's keys").fill("")
    expect(tab(page, "Logs")).to_contain_text("warming up")
    expect(page.get_by_role("tabpanel")).to_contain_text("a printed line")
    expect(tab(page, "System").get_by_role("img").first).to_have_attribute("aria-busy", "false")
    tab(page, "Files")
    page.reload()
    download = downloaded(page, page.get_by_role("link", name="Download notes.txt"))
    assert (download.suggested_filename, download.path().read_text()) == ("notes.txt", "kept")


@pytest.mark.parametrize("in_a_report", [False, True])
def test_exception_comes_first_however_long_the_config_and_the_traceback(store, served, logger, visit, in_a_report):
    def down(depth):
        return up(depth - 1)

    def up(depth):
        if not depth:
            raise MemoryError("CUDA out of memory")
        return down(depth)

    with pytest.raises(MemoryError), logger("a", {f"key{number}": number for number in range(200)}) as one:
        one.on_result({f"m{number}": number for number in range(100)})
        down(40)
    page = visit(store.report() if in_a_report else served.url, "screen=trial")
    expect(page.get_by_role("tabpanel").get_by_role("heading").first).to_contain_text("MemoryError")
    traceback = page.locator(".ending pre")
    expect(traceback).to_be_in_viewport(ratio=1)
    assert traceback.text_content().strip().endswith("MemoryError: CUDA out of memory")
    assert traceback.evaluate("pre => pre.scrollTop > 0 && pre.scrollHeight - pre.scrollTop - pre.clientHeight < 2")
    if not in_a_report:
        expect(page.get_by_text("CUDA out of memory", exact=True)).to_be_in_viewport()


@pytest.mark.posix
def test_killed_trial_says_first_that_it_crashed_and_what_it_printed_last(store, url, served, visit):
    script = """
        log = SQLLogger(store=sys.argv[1], trial="a", console=True)
        log.on_result({"loss": 1})
        print("loading shard 7")
        sys.stdin.read()
    """
    with start_python(script, url) as process:
        wait_until(lambda: len(store.console()))
        process.kill()
    page = visit(served.url, "screen=trial")
    expect(page.get_by_role("tabpanel").get_by_role("heading").first).to_contain_text("Crashed")
    expect(page.locator(".ending p")).to_contain_text("killed")
    expect(page.locator(".ending pre")).to_have_text("loading shard 7")


def test_failed_follow_up_is_shown_and_the_trial_keeps_its_status(served, log, logger, visit):
    log("a", [{"loss": 2}, {"loss": 1}])
    with pytest.raises(OSError), logger("a") as one:
        one.on_result({"test/acc": 0.5}, step=2)
        raise OSError("the bucket is gone")
    page = visit(served.url, "screen=trial")
    expect(page.locator(".ending h2")).to_contain_text("A follow-up job failed: OSError")
    expect(page.locator(".ending p")).to_have_text("the bucket is gone")
    expect(page.locator(".trial-head .status")).to_have_text("terminated")


def test_command_is_copied_and_links_lead_to_the_parent_and_the_forks(store, served, log, visit):
    log("parent", [{"loss": 1}] * 3)
    log("child", [{"loss": 2}], fork_from=("parent", 2))
    page = visit(served.url, "screen=trial", permissions=["clipboard-read", "clipboard-write"])
    button(page, "Copy the command").click()
    expect(page.get_by_text("Copied.")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == store.attempts("parent")["command"][0]
    expect(fact(page, "Forks")).to_have_text("child at step 2")
    fact(page, "Forks").get_by_role("link").click()
    expect(page.locator(".trial-head h2")).to_have_text("child")
    expect(fact(page, "Forked from")).to_have_text("parent at step 2")
    fact(page, "Forked from").get_by_role("link").click()
    expect(page.locator(".trial-head h2")).to_have_text("parent")


def test_checkpoint_is_that_of_the_scored_step_or_says_that_it_is_not(served, logger, visit, tmp_path):
    with logger() as one:
        for step, loss in enumerate([3, 1, 2, 4], 1):
            (tmp_path / "model.pt").write_text(f"weights of step {step}")
            one.on_result({"loss": loss} | ({"checkpoint": File(tmp_path / "model.pt")} if step < 4 else {}))
    page = visit(served.url, "screen=trial&scope=best")
    for scope, said, step in ("best", "Of step 2, that of its score.", 2), ("last", "None at step 4", 3):
        page.get_by_label("Score").select_option(scope)
        expect(fact(page, "Checkpoint")).to_contain_text(said)
        download = downloaded(page, fact(page, "Checkpoint").get_by_role("link"))
        assert download.path().read_text() == f"weights of step {step}"
