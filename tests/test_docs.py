"""The examples in the README and the manual run, and the manual agrees with the code."""

import re
import shlex

import pandas as pd
import pytest

from resultstore import Store
from tests.demo import demo as demo
from tests.support import ROOT, cli

ON_THE_DEMO = ["reading", "deciding", "seeing", "care", "cli"]
ON_NOTHING = ["tutorial", "housekeeping", "logging", "clusters", "loggers", "rich-values", "reporters", "from-ray-tune"]
ON_NOTHING += ["from-tensorboard", "from-wandb", "secrets"]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, languages):
    text = (ROOT / f"{page}.md").read_text(encoding="utf-8")
    found = re.findall(rf"^```({languages})\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert found
    return found


def run_page(page, languages="python|sh"):
    """Run a page's Python, and its `sh` blocks of our commands, in order. `bash` blocks are only shown."""
    names = {"__name__": "example"}
    for language, code in blocks(page, languages):
        if language == "python":
            exec(code, names)
        for command in code.splitlines() if language == "sh" else ():
            program, *arguments = shlex.split(command, comments=True)
            done = cli(*arguments)
            assert (program, done.returncode) == ("resultstore", 0), f"{command}\n{done.stderr}"


def test_readme_shows_its_examples_real_output(capsys):
    run_page("README")
    assert capsys.readouterr().out.startswith(blocks("README", "text")[0][1])


@pytest.mark.parametrize("page", ON_NOTHING)
def test_examples_run_in_an_empty_folder(page):
    run_page(f"docs/{page}")


@pytest.mark.parametrize("page", ["importing", "exporting"])
def test_python_examples_run_in_an_empty_folder(page):
    run_page(f"docs/{page}", "python")


@pytest.mark.parametrize("page", ON_THE_DEMO)
@pytest.mark.slow
def test_examples_run_on_the_demo(demo, page):
    run_page(f"docs/{page}")


@pytest.mark.slow
def test_each_query_of_the_cookbook_answers(demo, store):
    store.merge("runs/digits")
    queries = [query for _, query in blocks("docs/views", "sql")]
    answers = [store.sql(query) for query in queries]
    assert len(queries) >= 12 and not any(answer.empty for answer in answers)
    assert [pd.read_sql(query, store.engine).shape for query in queries] == [answer.shape for answer in answers]
    picked = store.top("val/loss", "min", None, scope="best", report="test/acc")
    assert answers[3].values.tolist() == picked[["trial", "step", "val/loss", "test/acc"]].values.tolist()


def test_manual_lists_every_command_and_every_method_of_store():
    commands = re.findall(r"^  (\w[\w-]*) ", cli("--help").stdout.partition("Options:")[2], re.MULTILINE)
    table = (ROOT / "docs/cli.md").read_text(encoding="utf-8").partition("## Shared options")[0]
    assert sorted(re.findall(r"^\| `([\w-]+)", table, re.MULTILINE)) == sorted(commands)
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    methods = {name for name in vars(Store) if not name.startswith("_")} - {"close"}
    assert {name for name in methods if not re.search(rf"[.`]{name}\b", manual)} == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
