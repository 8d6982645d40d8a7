"""The engines' messages in the page's words: its controls stand where they name an argument or an option."""

import re

from resultstore.core.masking import masked
from resultstore.core.text import printable
from resultstore.scoring.table import TO_COUNT_UNFINISHED

_LIST = r"\[[^\]]*\]"
_REWORDED = {
    re.escape(TO_COUNT_UNFINISHED): "To count them, switch on “unfinished trials”.",
    "by, across and over must name different things: .*": "The method, the task and the seed must be different keys.",
    rf"pass ignore=({_LIST})": r"choose \1 under “ignore”",
    "name what they repeat over, such as over='seed'": "choose what they repeat over under “seed”",
    "with `select`, or fix one with `where`": "under “choose on”, or keep one with the filter",
    "Name seeds in `over`, and keys that change nothing in `ignore`": (
        "Name seeds under “seed”, and keys that change nothing under “ignore”"
    ),
    "^select chose among": "The choice was among",
    "add them to over": "add them under “seed”",
    rf"(average over it too|average over both): over={_LIST}": r"\1, under “seed”",
    " Rescale them with normalize": " `resultstore compare` can rescale them",
    ", or name the task in `within`": ", or choose the task under “task”",
    "^importance needs": "Importance needs",
    "^mode must be 'min' or 'max', not": "The better direction must be lowest or highest, not",
    "^scope must be .*?, not": "A score is the last, best or mean value, not",
    "That part of `where`": "That part of the filter",
}


def for_the_page(text: str) -> str:
    for pattern, words in _REWORDED.items():
        text = re.sub(pattern, words, text)
    return printable(masked(text), keep_lines=True)
