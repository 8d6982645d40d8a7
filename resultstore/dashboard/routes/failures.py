"""The Failures screen: failures by cause, each with its own traceback."""

from resultstore.core.text import printable, shortened
from resultstore.dashboard.arguments import Brushed
from resultstore.dashboard.backend import Backend
from resultstore.dashboard.payloads import Cause, Failures, cell
from resultstore.query import trial_list
from resultstore.query.configs import described
from resultstore.query.failures import Failure, causes, headline
from resultstore.query.selection import Selection
from resultstore.storage.names import CONFIG_PREFIX


def failures(backend: Backend, asked: Brushed) -> Failures:
    with backend.selected(asked) as selection:
        return by_cause(selection)


def by_cause(selection: Selection) -> Failures:
    """Equal tracebacks are sent once."""
    found = causes(selection)
    failed = selection.only({failure.trial_id for cause in found for failure in cause.failures})
    uids = {row.id: row.uid for row in trial_list.listed(failed)}
    texts: dict[str, int] = {}

    def place(failure: Failure) -> int:
        text = (failure.traceback or failure.message or "").strip().replace("\r\n", "\n")
        return texts.setdefault(printable(text, keep_lines=True), len(texts))

    made: list[Cause] = [
        {
            "experiment": cause.experiment,
            "type": cause.type or "Error",
            "message": shortened(headline(cause.message), 300),
            "shared": str(cell(described({key.removeprefix(CONFIG_PREFIX): v for key, v in cause.shared.items()}))),
            "failures": [{"id": uids[one.trial_id], "trial": one.trial, "text": place(one)} for one in cause.failures],
        }
        for cause in found
    ]
    return {"causes": made, "texts": list(texts)}
