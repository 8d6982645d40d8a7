"""The progress reporters."""

import time

import nbformat
import pytest
from nbclient import NotebookClient

from resultstore import CLIReporter, InvalidValueError, ProgressReporter, TuneReporterBase
from tests.render.test_status import TuneTrial, table


def test_interface_has_no_behaviour_of_its_own():
    with pytest.raises(NotImplementedError):
        ProgressReporter().should_report([])
    with pytest.raises(NotImplementedError):
        TuneReporterBase().report([])


def test_should_report_at_most_once_a_period_and_always_when_done(monkeypatch):
    reporter = CLIReporter(max_report_frequency=5)

    def at(seconds, done=False):
        monkeypatch.setattr(time, "monotonic", lambda: seconds)
        return reporter.should_report([], done)

    assert [at(0), at(4.9), at(4.9, done=True), at(5), at(6)] == [True, False, True, True, False]


def test_sys_info_follows_the_memory_line(capsys):
    CLIReporter().report(iter([TuneTrial("a", error_file="e.txt")]), "Using FIFO.", "2/8 CPUs")
    lines = capsys.readouterr().out.splitlines()
    assert (lines[0], lines[1][:12]) == ("== Status ==", "Memory usage")
    assert lines[2:5] == ["Using FIFO.", "2/8 CPUs", "Result logdir: /runs"]
    assert "Number of errored trials: 1" in lines


def test_added_column_changes_this_reporter_alone(capsys):
    trials = [TuneTrial("a", last_result={"mean_loss": 1, "kl": 2})]
    columns = ["mean_loss"]
    listed, default = CLIReporter(columns), CLIReporter()
    listed.add_metric_column("kl")
    default.add_metric_column("kl", "KL")
    for reporter in (listed, default, CLIReporter(), CLIReporter(columns)):
        reporter.report(trials)
    headings = [row[3:] for row in table(capsys.readouterr().out)[::2]]
    assert headings == [["mean_loss", "kl"], ["loss", "KL"], ["loss"], ["mean_loss"]]


def test_column_that_exists_or_a_heading_in_a_list_is_refused():
    with pytest.raises(ValueError, match="already exists"):
        CLIReporter().add_metric_column("mean_loss")
    with pytest.raises(ValueError, match="Pass a dict"):
        CLIReporter(["a"]).add_metric_column("b", "B")
    with pytest.raises(InvalidValueError, match="0 or more"):
        CLIReporter(max_error_rows=-1)


@pytest.mark.parametrize(("rows", "error_rows", "names"), [(0, 1, "a"), (1, 0, "c"), (0, 0, ""), (None, 2, "abcab")])
def test_row_limits_hold_for_a_store_and_for_a_list_and_zero_hides_a_table(
    store, logger, capsys, rows, error_rows, names
):
    for name in "abc":
        with logger(name) as one:
            one.on_error("failed once")
    for trials in (store, [store.trial(name) for name in "abc"]):
        CLIReporter(None, rows, error_rows).report(trials)
        assert "".join(row[0] for row in table(capsys.readouterr().out) if row[0] != "Trial name") == names


def test_reporter_follows_one_experiment_of_a_store_as_it_runs(store, logger, log, capsys):
    log("other", [{"loss": 9}], experiment="other")
    reporter, live = CLIReporter(["loss", "step"], experiment="exp"), logger("a")
    for loss in (2, 1):
        live.on_result({"loss": loss})
        live.flush()
        reporter.report(store)
    assert [[*row[:2], *row[3:]] for row in table(capsys.readouterr().out)[1::2]] == [
        ["a", "RUNNING", "2", "1"],
        ["a", "RUNNING", "1", "2"],
    ]


@pytest.mark.sqlite_only
@pytest.mark.slow
def test_notebook_reporter_shows_escaped_html_and_overwrites_in_a_real_kernel(url, log, tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "jupyter"))
    log("<b>a</b>", [{"loss": 0.5}])
    cells = [
        f"from resultstore import JupyterNotebookReporter, Store\n"
        f"reporter = JupyterNotebookReporter({overwrite})\n"
        f"for note in ('first', 'second'): reporter.report(Store({url!r}), note)"
        for overwrite in (True, False)
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, startup_timeout=200).execute()
    overwritten, kept = ([output.data["text/html"] for output in cell.outputs] for cell in notebook.cells)
    assert (len(overwritten), len(kept)) == (1, 2)
    assert "<br>second<br>" in overwritten[0]
    assert "<td>&lt;b&gt;a&lt;/b&gt;" in overwritten[0]
