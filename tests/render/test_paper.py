"""A comparison's tables and figures, its command and its page of the manual."""

import io
import json
import os
import re
import runpy
import shutil
import subprocess
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from resultstore import ResultStoreError, ResultStoreWarning
from tests.studies import AXES, compared, fill, trial
from tests.support import ROOT, cli
from tests.test_docs import run_page

pytestmark = pytest.mark.sqlite_only

AWKWARD = ["a_b & 5% \\x", "[1] #$^~{", "*<b>|</b>`c`", "β-VAE--é\n\\end{tabular}"]
SCORES = {
    "ours": {"x": [0.91, 0.92, 0.93], "y": [1500, 1600, 1700]},
    "close": {"x": [0.90, 0.91, 0.92], "y": [-100, -200, -300]},
    "far": {"x": [0.50, 0.51, 0.52]},
}


def rows(latex):
    body = latex.partition("\\toprule\n")[2].splitlines()
    return [[cell.strip() for cell in line[:-2].split(" & ")] for line in body if line.endswith("\\\\")]


def svg(chart):
    chart.save("chart.svg")
    root = ElementTree.parse("chart.svg").getroot()
    return float(root.get("width")), [node.text for node in root.iter() if node.text]


def test_latex_has_the_best_in_bold_ties_underlined_and_digits_that_follow_the_spread(store):
    found = compared(store, SCORES)
    assert rows(found.to_latex({"ours": "Ours", "y": "Y"})) == [
        ["method", "Y", "x"],
        ["Ours", r"\textbf{1600} $\pm$ 100", r"\textbf{0.920} $\pm$ 0.010"],
        ["close", r"$-$200 $\pm$ 100", r"\underline{0.910} $\pm$ 0.010"],
        ["far", "--", r"0.510 $\pm$ 0.010"],
    ]
    turned = rows(found.to_latex({"far": "$x_1$"}, transpose=True, spread="ci", digits=2, escape=False))
    assert [row[:2] for row in turned[:2]] == [["task", "$x_1$"], ["x", r"0.51 $\pm$ 0.02"]]


def test_tiny_whole_and_close_numbers_stay_readable(store):
    tasks = {"close": ([0.91231], [0.91234]), "tiny": ([1.1e-7, 1.3e-7], [5e-7, 5.2e-7]), "whole": ([12], [7])}
    found = compared(store, {method: {task: own[at] for task, own in tasks.items()} for at, method in enumerate("ab")})
    assert re.findall(r"\| a +\| (.*?) +\| (.*?) +\| (.*?) +\|", str(found))[0] == (
        "0.91231 (1/2)",
        "(1.20 ± 0.14)e-7",
        "12 (1/2) *",
    )


@pytest.mark.skipif(not shutil.which("pdflatex") and not os.environ.get("CI"), reason="needs pdflatex and booktabs")
def test_latex_compiles_with_any_name(store):
    names = [*AWKWARD, "".join(map(chr, range(33, 127))), "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ−±×≤≥≈∞→↑↓ßøłñçő°µ²–“…"]
    fill(store, [trial(names[0], names[0], 5, 1, "ERROR")])
    found = compared(store, {m: {t: [1e-9 * -at, 2e-9] for t in AWKWARD[:2]} for at, m in enumerate(names)})
    tables = [found.to_latex(caption="Ours", label="tab:a_b"), found.to_latex(transpose=True)]
    body = "\n\n".join([*tables, found.to_latex(part="overall")])
    head = "\\documentclass{article}\\usepackage{booktabs}\\begin{document}"
    Path("paper.tex").write_text(f"{head}\n{body}\n\\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    assert "Missing character" not in Path("paper.log").read_text(errors="replace")
    assert r"a\_b \& 5\% \textbackslash{}x" in body
    with pytest.warns(ResultStoreWarning, match="pdflatex cannot set 字"):
        found.to_latex({names[0]: "字"})


def test_names_stay_text_in_markdown_a_notebook_and_a_terminal(store):
    found = compared(store, {name: {AWKWARD[2]: [at, at + 1]} for at, name in enumerate([*AWKWARD[:3], "\x1b[2J"])})
    for page in (MarkdownIt().enable("table").render(found.to_markdown()), found._repr_html_()):
        table = ElementTree.fromstring(f"<div>{page}</div>").find("table")
        assert {row[0].text.strip() for row in table.find("tbody")} == {*AWKWARD[:3], r"\x1b[2J"}
        assert table.find("thead/tr")[1].text.strip() == AWKWARD[2]
    assert "\x1b" not in str(found)


def test_figures_show_the_tables_numbers_fit_a_column_and_have_no_commentary(store):
    fill(store, [trial("ours", "x", 3, 99, "ERROR")])
    found, labels = compared(store, SCORES), {"ours": AWKWARD[0], "score": "Accuracy"}
    cells = found.cells.set_index(["task", "method"]).loc["x"].loc[["ours", "close", "far"]]
    points, curves = found.plot(labels), found.curves(labels)
    assert points.concat[0].data[["value", "low", "high"]].values.tolist() == (
        cells[["mean", "ci_low", "ci_high"]].values.tolist()
    )
    assert [y[-1] for y in curves.concat[0].data["y"]] == pytest.approx(cells["mean"].tolist())
    for chart in (points, curves):
        width, texts = svg(chart)
        assert 220 <= width <= 234
        words = {text for text in texts if re.search("[a-zA-Z]", text)}
        assert words - {"step"} == {*labels.values(), "close", "far", "x", "y"}
    found.plot(part="overall").save("overall.pdf")
    assert b"/Image" not in Path("overall.pdf").read_bytes().replace(b"/ImageC", b"").replace(b"/ImageB", b"")


def test_curves_are_those_of_the_chosen_config_up_to_max_step(store):
    for lr in (1, 2):
        results = [{"val": lr * step} for step in range(1, 4)]
        fill(store, [trial("a", "x", 0, [{"val": 0, "test": 1}, *results], lr=lr)])
    found = store.compare("test", "max", **AXES, select=("val", "max"), max_step=3)
    (panel,) = found.curves().to_dict()["datasets"].values()
    assert [line["y"] for line in panel] == [[0, 2, 4]]
    store.delete(found.trials["trial"].tolist())
    with pytest.raises(ResultStoreError, match="Compare again"):
        found.curves()


def test_bad_option_of_a_table_or_figure_says_what_to_do(store):
    found = compared(store, SCORES)
    for call, options, message in [
        (found.to_latex, {"labels": {"ours": "far"}}, "both as 'far'"),
        (found.to_latex, {"part": "pairs"}, "'cells' or 'overall'"),
        (found.to_latex, {"label": "tab:a"}, "needs a caption"),
        (found.to_markdown, {"spread": "sem"}, "'std' or 'ci'"),
        (found.to_markdown, {"digits": -1}, "from 0 to 15"),
        (found.plot, {"width": 3.25}, "in points"),
        (found.curves, {"columns": 0}, "1 or more"),
    ]:
        with pytest.raises(ResultStoreError, match=message):
            call(**options)


def test_command_is_the_twin_of_the_call(store, url):
    found = compared(store, SCORES, paired=True, normalize={"x": (-1, 1), "y": (0, 9)})

    def run(*more):
        axes = ["--by=method", "--across=task", "--over=seed", "--paired", "--normalize=x=-1:1", "--normalize=y=0:9"]
        return cli("compare", "score", "--mode=max", *axes, "-s", url, *more)

    assert run().stdout == f"{found}\n"
    assert run("-f", "latex", "--label", "ours=Ours").stdout == found.to_latex({"ours": "Ours"}) + "\n"
    assert run("-f", "markdown", "--part=overall").stdout == found.to_markdown(part="overall") + "\n"
    assert json.loads(run("-f", "json", "--part=pairs").stdout) == found.pairs.to_dict("records")
    done = run("-f", "csv")
    assert pd.read_csv(io.StringIO(done.stdout))["n"].tolist() == found.cells["n"].tolist()
    assert "note: No score: far on y." in done.stderr
    assert "val/acc:max" in run("--select=score").stderr and "TASK=LOW:HIGH" in run("--normalize=x").stderr


@pytest.mark.slow
def test_manuals_examples_run_on_the_demos_study_and_show_its_real_table(capsys):
    runpy.run_path(ROOT / "examples/optimizer_study.py", run_name="__main__")
    assert "\\toprule" in Path("runs/optimizers/table.tex").read_text(encoding="utf-8")
    capsys.readouterr()
    run_page("docs/comparing")
    shown = re.search(r"```text\n(.*?)```", (ROOT / "docs/comparing.md").read_text(encoding="utf-8"), re.DOTALL)[1]
    assert set(shown.splitlines()) - {"..."} <= set(capsys.readouterr().out.splitlines())
    assert Path("curves.pdf").read_bytes().startswith(b"%PDF")
