"""The program as a whole: its help, its version, and completion in a real shell."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import resultstore
from resultstore.cli.app import COMMANDS, command_named
from tests.support import cli


def test_help_puts_every_command_in_a_group_and_fits_a_terminal():
    printed = cli("--help").stdout
    assert re.search(r"^Rank and compare:\n(  .*\n)*  top ", printed, re.MULTILINE)
    assert max(map(len, printed.splitlines())) <= 80


def test_catalog_has_each_commands_own_summary():
    own = {name: command_named(name).get_short_help_str(limit=200) for name in COMMANDS}
    assert own == {name: summary for name, (_, summary) in COMMANDS.items()}


@pytest.mark.slow
@pytest.mark.parametrize("columns", ["", "80"])
def test_quick_commands_import_only_what_they_need(log, logger, url, monkeypatch, columns):
    log("a", [{"loss": 0.5}], {"lr": 0.1})
    logger("running").flush()
    monkeypatch.setenv("RESULTSTORE_URL", url)
    monkeypatch.setenv("COLUMNS", columns)
    script = """
        import shlex, sys
        from resultstore.cli import main
        def run(line, *unwanted):
            sys.argv[1:] = shlex.split(line)
            try:
                main()
            except SystemExit as stop:
                assert not stop.code and not sys.modules.keys() & unwanted, (line, sys.modules.keys() & unwanted)
        run("--help", "sqlalchemy", "rich")
        for line in ("status", "trials", "best loss --mode min", "top loss --mode min", "sql 'SELECT 1'"):
            run(line, "numpy", "pandas", "resultstore.ingest.applier")
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_version_is_the_projects():
    assert cli("--version").stdout == f"resultstore {resultstore.__version__}\n"


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("par", ["pareto"]),
        ("trials --wh", ["--where"]),
        ("progress ", ["a", "ab", "other"]),
        ("diff -e exp a ", ["a", "ab"]),
        ("top val", ["val/acc"]),
        ("top val/acc --over ", ["seed"]),
        ("trials -e exp -e ", ["exp", "more"]),
        ("progress -s nowhere ", []),
    ],
)
def test_completion_offers_the_stores_names_but_none_that_a_shell_would_run(log, url, monkeypatch, line, offered):
    for name in ("a", "ab", "a;$(touch x)"):
        log(name, [{"val/acc": 1, "loss": 1}], {"seed": 0})
    log("other", [], experiment="more")
    monkeypatch.setenv("RESULTSTORE_URL", url)
    monkeypatch.setenv("_RESULTSTORE_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"resultstore {line}")
    monkeypatch.setenv("COMP_CWORD", str(len(line.split(" "))))
    done = cli()
    assert (done.stdout.split(), done.stderr) == (offered, "")


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_completes_a_trial_with_the_script_that_is_shown(log, url):
    log("first", [])
    Path("resultstore").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m resultstore "$@"\n')
    Path("resultstore").chmod(0o755)
    script = """
        eval "$(resultstore --show-completion)"
        COMP_WORDS=(resultstore progress -s "$1" fi) COMP_CWORD=4
        $(complete -p resultstore | sed 's/.*-F //') && echo "${COMPREPLY[@]}"
    """
    path = f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(["bash", "-c", script, "bash", url], capture_output=True, env={**os.environ, "PATH": path})
    assert (done.stdout, done.stderr) == (b"first\n", b"")
