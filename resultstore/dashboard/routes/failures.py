"""Failures by cause, each with its own traceback."""

from collections import defaultdict

from resultstore.core.text import printable, shortened
from resultstore.dashboard.payloads import Cause, Failures, cell
from resultstore.query import trial_list
from resultstore.query.configs import described
from resultstore.query.failures import Failure, causes, failures, gist, headline
from resultstore.query.selection import Selection
from resultstore.storage.names import CONFIG_PREFIX


def by_cause(selection: Selection) -> Failures:
    """Equal tracebacks are sent once."""
    alike: defaultdict[tuple[str, str | None, str], list[Failure]] = defaultdict(list)
    for failure in failures(selection):
        alike[selection.experiments[failure.experiment_id], failure.type, gist(failure.message)].append(failure)
    failed = selection.only({failure.trial_id for some in alike.values() for failure in some})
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
            "failures": [
                {"id": uids[one.trial_id], "trial": one.trial, "text": place(one)}
                for one in alike[cause.experiment, cause.type, gist(cause.message)]
            ],
        }
        for cause in (causes(selection) if alike else ())
    ]
    return {"causes": made, "texts": list(texts)}
