"""The examples in the README and the manual run, and the manual agrees with the code."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from resultstore import Store
from scripts import api_reference
from tests.demo import demo as demo, run_example
from tests.manual import BLOCKS, FRAMEWORK_EXAMPLES, HAND_WRITTEN, PLAIN_EXAMPLES, blocks_of, text_of, tokens_of
from tests.support import ROOT, cli


def examples_of(page):
    return [block for block in PLAIN_EXAMPLES if block.page == page]


def examples_name(page, folder):
    return any(folder in block.code for block in examples_of(page))


def run_page(page):
    """Run a page's Python, its `sh` blocks of our commands and its SQL, in order. `bash` blocks are only shown."""
    names = {"__name__": "example"}
    assert examples_of(page)
    for block in examples_of(page):
        if block.language == "python":
            exec(block.code, names)
        elif block.language == "sql":
            with Store("runs/digits") as store:
                assert not store.sql(block.code).empty, block.code
        else:
            for command in block.code.splitlines():
                program, *arguments = shlex.split(command, comments=True)
                done = cli(*arguments)
                assert (program, done.returncode) == ("resultstore", 0), f"{command}\n{done.stderr}"


def page_case(page):
    trains_a_demo = examples_name(page, "runs/digits") or examples_name(page, "runs/optimizers")
    return pytest.param(page, marks=[pytest.mark.slow] if trains_a_demo else [])


@pytest.mark.parametrize("page", [page_case(page) for page in HAND_WRITTEN if examples_of(page)])
def test_examples_run(page, request):
    """A page starts in an empty folder, but for those of these three folders that its examples name."""
    if examples_name(page, "runs/digits"):
        request.getfixturevalue("demo")
    if examples_name(page, "runs/optimizers"):
        run_example("optimizer_study.py")
    if examples_name(page, "old_logs"):
        Path("old_logs/baseline").mkdir(parents=True)
        Path("old_logs/baseline/history.csv").write_text("epoch,loss\n0,0.9\n1,0.4\n")
    run_page(page)


def test_every_block_is_run_by_some_test_or_is_in_a_language_that_is_only_shown():
    run = {*PLAIN_EXAMPLES, *FRAMEWORK_EXAMPLES}
    rest = [block for block in BLOCKS if block not in run and block.language not in ("bash", "text", "yaml")]
    # These two are run by test_ray.py and test_hydra.py, in tests/integrations/frameworks.
    assert [(block.page, block.heading) for block in rest] == [
        ("docs/frameworks", "Ray Tune"),
        ("docs/frameworks", "Hydra"),
    ]


def test_readme_shows_its_examples_real_output(capsys):
    run_page("README")
    shown = next(block.code for block in blocks_of("README") if block.language == "text")
    assert capsys.readouterr().out.startswith(shown)


@pytest.mark.slow
def test_each_query_of_the_cookbook_answers(demo, store):
    store.merge("runs/digits")
    queries = [block.code for block in blocks_of("docs/views") if block.language == "sql"]
    answers = [store.sql(query) for query in queries]
    assert len(queries) >= 12 and not any(answer.empty for answer in answers)
    assert [pd.read_sql(query, store.engine).shape for query in queries] == [answer.shape for answer in answers]
    picked = store.top("val/loss", "min", None, scope="best", report="test/acc")
    assert answers[3].values.tolist() == picked[["trial", "step", "val/loss", "test/acc"]].values.tolist()


def test_manual_lists_every_command():
    commands = re.findall(r"^  (\w[\w-]*) ", cli("--help").stdout.partition("Options:")[2], re.MULTILINE)
    table = text_of("docs/cli").partition("## Shared options")[0]
    first_cells = "".join(re.findall(r"^\| (`.*?) \|", table, re.MULTILINE))
    assert sorted(re.findall(r"`([\w-]+)[^`]*`", first_cells)) == sorted(commands)


def test_hand_written_pages_show_every_method_and_property_of_store():
    """Only `store.name(` or `Store.name` counts: a bare `name(` may be a logger's, as `tag(` and `close(` are."""
    manual = "".join(text_of(page) for page in HAND_WRITTEN if page != "CHANGELOG")

    def is_shown(dotted, member):
        name, ending = dotted.removeprefix("Store."), r"\(" if callable(member) else r"\b"
        return re.search(rf"\b(Store\.{name}\b|store\.{name}{ending})", manual)

    _, *members = api_reference.entries("Store", Store)
    assert [dotted for dotted, member in members if not is_shown(dotted, member)] == []


def test_readme_lists_every_page():
    assert [file.name for file in ROOT.glob("docs/*.md") if f"(docs/{file.name})" not in text_of("README")] == []


def anchors_of(page):
    """The anchors that GitHub gives a page's headings."""
    tokens = tokens_of(page)
    headings = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*HAND_WRITTEN, "docs/api", "CONTRIBUTING"])
def test_links_lead_to_a_file_and_a_heading_that_exist(page):
    def exists(link):
        path, _, anchor = link.partition("#")
        file = (ROOT / page).parent / path if path else ROOT / f"{page}.md"
        return file.exists() and (not anchor or anchor in anchors_of(file.relative_to(ROOT).with_suffix("")))

    assert [link for link in re.findall(r"\]\((?!https?:)([^)]+)", text_of(page)) if not exists(link)] == []


def test_api_reference_is_what_the_docstrings_give():
    is_current = text_of("docs/api") == api_reference.page()
    assert is_current, "docs/api.md is out of date. Run: python scripts/api_reference.py"


@pytest.mark.parametrize("name", api_reference.PUBLIC)
def test_every_public_name_has_a_docstring_that_explains_each_argument(name):
    lacking = {}
    for dotted, thing in api_reference.entries(name, api_reference.PUBLIC[name]):
        arguments = {parameter.name for parameter in api_reference.parameters(dotted, thing) or ()}
        if not api_reference.docstring(thing):
            lacking[dotted] = "a docstring"
        elif unexplained := arguments - api_reference.explained_arguments(dotted, thing):
            lacking[dotted] = sorted(unexplained)
    assert lacking == {}
