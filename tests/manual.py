"""The manual's pages and code blocks, found by reading the folder, so that none can be left out of the tests."""

import re
from dataclasses import dataclass

from markdown_it import MarkdownIt

from tests.support import ROOT

_FILES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
# Each is a path without its suffix, as in "docs/logging".
HAND_WRITTEN = [file.relative_to(ROOT).with_suffix("").as_posix() for file in _FILES if file.name != "api.md"]
_FRAMEWORK_IMPORT = re.compile(
    r"^ *(?:from|import) (?:resultstore\.integrations\.)?"
    r"(hydra|keras|lightgbm|lightning|optuna|ray|sb3|stable_baselines3|torch|transformers|xgboost)\b",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Block:
    page: str
    heading: str
    language: str
    code: str

    @property
    def frameworks(self):
        return set(_FRAMEWORK_IMPORT.findall(self.code)) if self.language == "python" else set()


def text_of(page):
    return (ROOT / f"{page}.md").read_text(encoding="utf-8")


def tokens_of(page):
    return MarkdownIt().enable("table").parse(text_of(page))


def blocks_of(page):
    """Every code block of a page. An indented one has no language."""
    tokens, heading, blocks = tokens_of(page), "", []
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            heading = tokens[index + 1].content
        elif token.type in ("fence", "code_block"):
            blocks.append(Block(page, heading, token.info, token.content))
    return blocks


BLOCKS = [block for page in HAND_WRITTEN for block in blocks_of(page)]
# What tests/test_docs.py runs, page by page.
PLAIN_EXAMPLES = [block for block in BLOCKS if block.language in ("python", "sh", "sql") and not block.frameworks]
# What tests/integrations/frameworks/test_docs.py runs, block by block. Ray needs a cluster, and Hydra a script's file.
FRAMEWORK_EXAMPLES = [block for block in BLOCKS if block.frameworks and not block.frameworks & {"ray", "hydra"}]
