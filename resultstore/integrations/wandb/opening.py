"""From `wandb.init`'s arguments, settings and variables to a logger, on a new trial or on the one that is resumed."""

import argparse
import hashlib
import os
import re
import secrets
import string
import sys
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from resultstore.core import redirection, values
from resultstore.db.location import DEFAULT_FILE, Location, locate
from resultstore.errors import NotFoundError, StoreNotFoundError
from resultstore.importers.formats.wandb.values import NO_PROJECT, unwrapped
from resultstore.integrations.wandb.errors import UsageError
from resultstore.integrations.wandb.resuming import Lookup, UnfinishedRuns, look_up
from resultstore.journal import events
from resultstore.loggers import claims, jobs
from resultstore.loggers.provenance import launch_folder
from resultstore.loggers.sql import SQLLogger

if TYPE_CHECKING:
    from resultstore.query.trials import Identified

FILES = "files/"  # What goes before the name of a saved file, in its key.

_VARIABLES = {
    **{name: name for name in ("entity", "project", "mode", "resume", "resume_from", "fork_from", "console")},
    **{name: name for name in ("run_id", "run_group", "save_code", "sync_tensorboard", "disabled")},
    "root_dir": "dir",
    "run_name": "name",
    "run_notes": "notes",
    "run_tags": "tags",
    "run_job_type": "job_type",
    "x_disable_stats": "_disable_stats",
}
_SWITCHES = ("save_code", "sync_tensorboard", "disabled", "x_disable_stats")
_CHOICES = {
    "mode": ("online", "offline", "disabled", "shared", "dryrun", "run"),
    "resume": ("allow", "must", "never", "auto"),
    "reinit": ("return_previous", "finish_previous", "create_new"),
}
_MOMENT = re.compile(r"([^?]+)\?_step=(\d+)(?:\.0*)?")
_DEFAULTS_FILE = "config-defaults.yaml"

preset: dict[str, Any] = {}  # Settings that a call before `init` has asked for.
_sweep_run: dict[str, str] = {}  # The latest claim that a run of this process has taken.


class Settings:
    """Takes any of W&B's settings. One that was not given reads as None."""

    def __init__(self, **settings: Any) -> None:
        vars(self).update(settings)

    def __getattr__(self, name: str) -> Any:
        return object.__getattribute__(self, name) if name.startswith("__") else None


class ResumePoint(NamedTuple):
    """The stored trial that a run resumes, if any."""

    found: "Identified | None" = None
    is_sure: bool = True  # If not, the store may have more of it than `found` says.
    cut: int | None = None  # The step that it is rewound to.
    is_guess: bool = False  # Whether `resume="auto"` chose it.


class RunLogger(SQLLogger):
    """With a `uid`, it opens the trial that has it, whatever that is named by now, or else gives it to a new one.

    With a `source_id`, the store looks for the trial that has that id, as it could not be asked.
    """

    add_checked, join = SQLLogger._add_checked, SQLLogger._join

    def __init__(
        self,
        config: dict[str, Any] | None,
        uid: str | None,
        source_id: str | None,
        parent: str | None,
        has_own_name: bool,
        **options: Any,
    ) -> None:
        self._uid, self._source_id, self._has_own_name = uid, source_id, has_own_name
        self._stated = {"fork_from": (*parse_run_and_step(parent, "fork_from"), True)} if parent else {}
        super().__init__(config, **options)

    def _start_event(self, started: events.Started) -> events.Started:
        started = super()._start_event(started)
        if not self._uid or started.claim:
            return started
        return started._replace(settled=(self._uid, started.trial), source_id=self._source_id)


def generate_id(length: int = 8) -> str:
    """Not from `random`, which scripts seed."""
    return "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(length))


def resolve_settings(settings: Settings | dict[str, Any] | None, **arguments: Any) -> Settings:
    """Arguments come before settings, and those before the variables."""
    found: dict[str, Any] = {name: os.environ.get(f"WANDB_{end.upper()}") for name, end in _VARIABLES.items()}
    found |= {name: found[name].lower() in ("true", "1", "yes") for name in _SWITCHES if found[name]}
    found["run_tags"] = (found["run_tags"] or "").split(",")
    found["resume"] = {"true": True, "false": False}.get((found["resume"] or "").lower(), found["resume"])
    given = vars(settings) if isinstance(settings, Settings) else settings or {}
    layers = (found, preset, given, arguments)
    chosen = Settings(**{name: value for one in layers for name, value in one.items() if value not in (None, "")})
    chosen = _with_current_values(chosen)
    for name, choices in _CHOICES.items():
        if getattr(chosen, name) not in (None, *choices):
            raise UsageError(f"{name} must be one of {', '.join(map(repr, choices))}, not {getattr(chosen, name)!r}.")
    tags = [chosen.run_tags] if isinstance(chosen.run_tags, str) else chosen.run_tags
    launch = redirection.current() or redirection.Launch()
    if launch.rerun_of and chosen.resume != "never":  # It must not go on in the trial that it repeats.
        vars(chosen).update(resume="allow" if chosen.resume and chosen.run_id else None, resume_from=None)
    if chosen.mode == "shared":
        vars(chosen).update(resume=chosen.resume or "allow")
    vars(chosen).update(
        project=str(launch.experiment or chosen.project or os.environ.get("RESULTSTORE_EXPERIMENT") or NO_PROJECT),
        root_dir=os.path.abspath(os.path.expanduser(chosen.root_dir or ".")),
        run_tags=tuple(dict.fromkeys(filter(None, map(str, tags)))),
    )
    return chosen


def _with_current_values(chosen: Settings) -> Settings:
    """W&B's older spellings, such as `resume=True`, as today's."""
    reinit = "ipykernel" in sys.modules if chosen.reinit in (None, "default") else chosen.reinit
    vars(chosen).update(
        mode="disabled" if chosen.disabled else chosen.mode,
        resume={True: "auto", False: None}.get(chosen.resume, chosen.resume),
        reinit={True: "finish_previous", False: "return_previous"}.get(reinit, reinit),
    )
    if chosen.resume not in (None, *_CHOICES["resume"]) and not chosen.run_id:  # It once took the id itself.
        vars(chosen).update(run_id=chosen.resume, resume="allow")
    return chosen


def as_dict(config: Any) -> dict[str, Any]:
    if isinstance(config, str | os.PathLike):
        import yaml

        return unwrapped(yaml.safe_load(Path(config).read_bytes()) or {})
    config = vars(config) if isinstance(config, argparse.Namespace) else config
    return dict(config) if isinstance(config, dict) else values.plain_config(config)


def first_config(config: Any, include: list[str] | None, exclude: list[str] | None) -> dict[str, Any]:
    if include and exclude:
        raise UsageError("Give config_include_keys or config_exclude_keys, not both.")
    given = {} if config is None or type(config).__name__ == "_BeforeInit" else as_dict(config)
    kept = {key: value for key, value in given.items() if key in (include or given) and key not in (exclude or ())}
    files = [_DEFAULTS_FILE] if os.path.isfile(_DEFAULTS_FILE) else []
    files += filter(None, os.environ.get("WANDB_CONFIG_PATHS", "").split(","))
    return {key: value for layer in (*map(as_dict, files), kept) for key, value in layer.items()}


def location_of(settings: Settings) -> Location:
    """Scripts give `dir` a new folder at each launch, so it counts only if it has a store."""
    if settings.store is None:
        has_one = any(Path(settings.root_dir, DEFAULT_FILE + end).exists() for end in ("", ".pending"))
        folder = Path(settings.root_dir if has_one else launch_folder())
        vars(settings)["store"] = locate(jobs.current.store if jobs.current and not has_one else None, folder)
    location: Location = settings.store
    return location


def join_sweep(settings: Settings) -> None:
    """Under an agent, every run has the sweep's values, and the first of a process is the claimed trial.

    That one has the same id whenever the trial is claimed, so `resume` finds it.
    """
    vars(settings)["sweep_config"] = claims.sweep_values()
    if settings.sweep_config is None or not (claim := claims.current(location_of(settings))):
        return
    vars(settings).update(sweep_id=claim.experiment, project=claim.experiment)
    if claim.uid != _sweep_run.get("claim"):
        _sweep_run["claim"] = claim.uid
        resume = "allow" if settings.resume not in (None, "never") else None
        vars(settings).update(claimed_trial=claim.trial, run_id=claim.trial_uid[-8:], resume=resume)


def parse_run_and_step(text: str, argument: str) -> tuple[str, int]:
    if not (match := _MOMENT.fullmatch(text)):
        raise UsageError(f"{argument} must be a run's id and a step, such as 'a1b2c3d4?_step=200', not {text!r}.")
    return match[1], int(match[2])


def earlier_run(settings: Settings, config: dict[str, Any]) -> ResumePoint:
    """Find the trial to resume, and set `settings.run_id`."""
    cut, answer, is_guess, location = None, Lookup(None, True), False, location_of(settings)
    if settings.resume_from:
        id, cut = parse_run_and_step(settings.resume_from, "resume_from")
        vars(settings).update(run_id=id, resume="must")
    if (launch := redirection.current()) and launch.rerun_of:
        vars(settings)["run_id"] = str(settings.run_id or generate_id()).removesuffix(f"-{launch.id}") + f"-{launch.id}"
    if settings.resume and settings.run_id:
        answer = look_up(location, settings.project, str(settings.run_id))
    elif settings.resume == "auto":
        latest = UnfinishedRuns(settings.root_dir).latest(location, settings.project, settings.run_name, config)
        vars(settings)["run_id"], answer = latest or (None, answer)
        is_guess = bool(latest)
    vars(settings)["run_id"] = id = str(settings.run_id or generate_id())
    where = f"project {settings.project!r} of {location}"
    if settings.resume == "never":
        if answer.found:
            raise UsageError(f"resume is 'never', and {where} has a run with the id {id!r}. Use another id.")
        return ResumePoint()
    if answer == (None, True) and settings.resume == "must":
        raise UsageError(
            f"No run in {where} has the id {id!r}, so it cannot be resumed. Check the id, or pass 'allow'."
        )
    return ResumePoint(*answer, cut, is_guess)


def open_logger(settings: Settings, config: dict[str, Any], earlier: ResumePoint, tags: dict[str, Any]) -> RunLogger:
    # Ranks that resume at once, and launches that the store has not heard of yet, agree on a uid made from the id.
    uid, found = hashlib.sha256(repr((settings.project, settings.run_id)).encode()).hexdigest()[:32], earlier.found
    logger = RunLogger(
        config or None,
        found.uid if found else None if settings.resume in (None, "never") else uid,
        None if earlier.is_sure else settings.run_id,
        None if found else settings.fork_from,
        bool(settings.run_name or settings.resume),
        store=location_of(settings),
        experiment=found.trial.experiment if found else settings.project,
        trial=settings.claimed_trial or (found.trial.name if found else str(settings.run_name or settings.run_id)),
        if_exists="new",
        resume_from=earlier.cut,
        tags=tags,
        system=not (settings.x_disable_stats or settings._disable_stats),
        console=settings.console != "off",
        code=settings.save_code,
    )
    logger.recorder.identify(settings.run_id)
    return logger


def restore_file(
    settings: Settings, run_path: str, name: str, replace: bool, root: str, if_older: bool = False
) -> IO[str]:
    """A file that a run saved, written under `root` and opened. With `if_older`, a later save replaces one there."""
    from resultstore.query.trials import identified
    from resultstore.store import Store

    *_, project, id = (settings.project, *run_path.split("/"))
    project = (redirection.current() or redirection.Launch()).experiment or project
    path, location = Path(root, name), location_of(settings)
    is_kept = path.exists() and not replace
    if if_older or not is_kept:
        found = None
        with suppress(NotFoundError) if is_kept else nullcontext():
            with suppress(StoreNotFoundError), Store(location) as store, store.snapshot() as now:
                if run := identified(now.select(), project, id):
                    found = now.latest_attachment(run.uid, FILES + name)
            if found is None:
                raise UsageError(f"No run in project {project!r} of {location} has the id {id!r}.")
        if found and not (is_kept and path.stat().st_mtime_ns // 1000 >= found[0]):
            saved = found[1]
            if not (path.exists() and isinstance(source := saved.source(), Path) and path.samefile(source)):
                saved.save(path)
    return open(path, encoding="utf-8")
