"""The examples of docs/deciding.md and docs/seeing.md, on a small sweep with the demo's names."""

import itertools
import re
import shlex
import sys
import warnings

import pytest

from resultstore import SQLLogger
from resultstore.cli import main
from tests.support import ROOT


@pytest.mark.parametrize("page", ["deciding", "seeing"])
def test_every_example_runs(page, monkeypatch):
    for hidden, seed in itertools.product([16, 64], [0, 1]):
        with SQLLogger({"lr": 0.1, "hidden": hidden, "seed": seed}, f"runs/digits/lr0.1-h{hidden}-s{seed}") as log:
            for epoch in (1, 2):
                log.on_result({"loss": 1 / epoch, "val": {"loss": 2 / epoch, "acc": hidden}, "test/acc": seed})
    blocks = re.findall(r"```(python|sh)\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(encoding="utf-8"), re.DOTALL)
    assert len(blocks) > 5
    names = {}
    for language, code in blocks:
        if language == "python":
            exec(code, names)
        for command in code.splitlines() if language == "sh" else ():
            monkeypatch.setattr(sys, "argv", shlex.split(command, comments=True))
            with warnings.catch_warnings(), pytest.raises(SystemExit, match=r"^0$"):
                main()
    names["store"].close()
