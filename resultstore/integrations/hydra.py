"""The callback for Hydra."""

import copy
import os
import re
from functools import partial
from pathlib import Path
from typing import Any, cast

from resultstore.core.masking import Masker
from resultstore.db.location import DEFAULT_FILE, portable
from resultstore.integrations._configs import storable
from resultstore.integrations._recording import needs_extra
from resultstore.loggers import jobs
from resultstore.loggers.sql import open_in_launch

with needs_extra("hydra"):
    from hydra.core.utils import JobStatus
    from hydra.experimental.callback import Callback
    from omegaconf import OmegaConf, open_dict, read_write

_NO_OVERRIDES = "default"
_LONGEST_NAME = 250


class ResultStoreCallback(Callback):
    """Gives a bare `SQLLogger()` in a job its config, store and names. Goes under `hydra.callbacks`.

    Args:
        store: A URL, or a path from the folder of the launch. Default: `RESULTSTORE_URL`, else `results.db` there.
        experiment: Its name. Default: `RESULTSTORE_EXPERIMENT`, else the job's name.
    """

    def __init__(self, store: str | None = None, experiment: str | None = None) -> None:
        self.store, self.experiment = portable(store), experiment

    def on_job_start(self, config: Any, **_: Any) -> None:
        hydra = config.hydra
        store = self.store or os.environ.get("RESULTSTORE_URL") or DEFAULT_FILE
        is_path = isinstance(store, str) and "://" not in store
        jobs.current = jobs.Job(
            partial(_task_config, config),
            Path(hydra.runtime.output_dir).resolve(),
            os.path.join(hydra.runtime.cwd, os.path.expanduser(str(store))) if is_path else store,
            self.experiment or os.environ.get("RESULTSTORE_EXPERIMENT") or hydra.job.name,
            _trial(hydra),
        )

    def on_job_end(self, config: Any, job_return: Any, **_: Any) -> None:
        if not (job := jobs.current):
            return
        try:
            # The public property prints the error and raises it.
            _end(job, job_return._return_value if job_return.status == JobStatus.FAILED else None)
        finally:
            jobs.current = None


def _task_config(config: Any) -> dict[str, Any]:
    task = copy.deepcopy(config)  # Unlike a masked copy, it keeps what `${now:...}` gave.
    with read_write(task), open_dict(task):
        del task["hydra"]
    return storable(task)


def _trial(hydra: Any) -> str:
    """Hydra 1.3's `override_dirname`. Later ones resolve the overrides, which would put secrets in the name."""
    form, typed = hydra.job.config.override_dirname, cast(list[str], OmegaConf.to_container(hydra.overrides.task))
    kept = sorted(one for one in typed if re.split("[=@]", one.lstrip("+~"))[0] not in form.exclude_keys)
    overrides = form.item_sep.join(Masker().arguments(kept)).replace("=", form.kv_sep) or _NO_OVERRIDES
    return overrides if len(overrides) <= _LONGEST_NAME else overrides[:_LONGEST_NAME] + "..."


def _end(job: jobs.Job, error: BaseException | None) -> None:
    """A launcher may stop its worker as soon as the job has returned, so this waits for the store."""
    for reference, recorder in job.opened:
        if (logger := reference()) and recorder.is_open_here:
            logger.close(recorder.status_after(error))
        else:
            recorder.wait_for_end()
    if error is None or any(recorder.has_stored(error) for _, recorder in job.opened):
        return
    names: dict[str, Any] = {}
    joins = None
    if job.opened:
        _, last = job.opened[-1]
        started, joins = last.journal.started, last.journal.attempt
        names = {"config": started.config, "logdir": started.logdir, "store": last.location.url}
        names |= {"experiment": started.experiment, "trial": last.trial, "offline": last.journal.offline}
    failed = open_in_launch(joins, None, **names, if_exists="append" if names else "new", system=False)
    failed.close(failed.recorder.status_after(error))
