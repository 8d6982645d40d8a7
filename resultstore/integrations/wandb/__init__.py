"""Stands in for the `wandb` package, which it does not need: under `resultstore run`, or imported in its place."""

import importlib
import json
import os
import pickle
import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

from resultstore.core import redirection
from resultstore.core.attachments import Attachment
from resultstore.core.cells import json_safe
from resultstore.core.masking import given_secrets
from resultstore.core.pickling import pickle_under
from resultstore.core.values import plain_value
from resultstore.integrations.wandb import (
    data_types as data_types,
    errors,
    increments,
    modules,
    opening,
    plot,
    sweeps,
    syncing,
    watching,
)
from resultstore.integrations.wandb.alerts import AlertLevel
from resultstore.integrations.wandb.attaching import SharedSteps
from resultstore.integrations.wandb.data_types import (
    Audio,
    Histogram,
    Html,
    Image,
    Molecule,
    Object3D,
    Plotly,
    Table,
    Video,
)
from resultstore.integrations.wandb.definitions import Definition, Definitions, Statistics
from resultstore.integrations.wandb.errors import CommError, Error, UsageError, unavailable
from resultstore.integrations.wandb.files import Artifact
from resultstore.integrations.wandb.mappings import Config, Summary
from resultstore.integrations.wandb.opening import Settings, generate_id
from resultstore.integrations.wandb.runs import Run
from resultstore.integrations.wandb.sweeps import sweep

__all__ = [
    "AlertLevel", "Api", "Artifact", "Audio", "CommError", "Config", "Error", "Histogram", "Html", "Image", "Molecule",
    "Object3D", "Plotly", "Run", "Settings", "Table", "UsageError", "Video", "agent", "alert", "config",
    "define_metric", "errors", "finish", "init", "install", "log", "log_artifact", "log_model", "login", "plot",
    "restore", "run", "save", "summary", "sweep", "unwatch", "util", "watch",
]  # fmt: skip
__version__ = "0.32.0"  # The release whose interface this follows, for scripts that check.

_ADAPTER = "Use the framework's adapter in resultstore.integrations."
_INSTEAD = dict.fromkeys(("keras", "lightgbm", "xgboost"), _ADAPTER)
_INSTEAD["sklearn"] = "Draw the plot with one of scikit-learn's Display classes, and log its figure_."


class _BeforeInit:
    def __init__(self, name: str) -> None:
        vars(self)["_name"] = name

    def _refuse(self, *_: object) -> Any:
        raise Error(f"Call wandb.init() before using wandb.{self._name}.")

    def __getattr__(self, name: str) -> Any:
        return object.__getattribute__(self, name) if name.startswith("_") else self._refuse()

    __getitem__ = __setitem__ = __setattr__ = _refuse


run: Run | None = None
config: Any = _BeforeInit("config")
summary: Any = _BeforeInit("summary")


def init(
    entity: str | None = None,
    project: str | None = None,
    dir: str | os.PathLike[str] | None = None,
    id: str | None = None,
    name: str | None = None,
    notes: str | None = None,
    tags: Any = None,
    config: Any = None,
    config_exclude_keys: list[str] | None = None,
    config_include_keys: list[str] | None = None,
    allow_val_change: bool | None = None,
    group: str | None = None,
    job_type: str | None = None,
    mode: str | None = None,
    force: bool | None = None,
    reinit: bool | str | None = None,
    resume: bool | str | None = None,
    resume_from: str | None = None,
    fork_from: str | None = None,
    save_code: bool | None = None,
    tensorboard: bool | None = None,
    sync_tensorboard: bool | None = None,
    monitor_gym: bool | None = None,
    settings: Settings | dict[str, Any] | None = None,
    anonymous: str | None = None,
    magic: object = None,
) -> Run:
    """Open a trial: `project` is its experiment, and `name` its name."""
    chosen = opening.resolve_settings(
        settings,
        entity=entity,
        project=project,
        root_dir=dir,
        run_id=id,
        run_name=name,
        mode=mode,
        run_notes=notes,
        run_tags=tags,
        run_group=group,
        run_job_type=job_type,
        reinit=reinit,
        resume=resume,
        resume_from=resume_from,
        fork_from=fork_from,
        save_code=save_code,
        sync_tensorboard=sync_tensorboard or tensorboard,
    )
    earlier = run if run and run.pid == os.getpid() else None
    if earlier and chosen.reinit == "return_previous":
        if chosen.resume == "must":
            raise UsageError(f"Run {earlier.name!r} is open, so no other can be resumed. Call wandb.finish() first.")
        errors.warn_caller(
            f"wandb.init() was called while run {earlier.name!r} is open, so it returns that run and ignores its "
            "arguments. For a new trial, call wandb.finish() first or pass reinit=True."
        )
        return earlier
    if earlier and chosen.reinit == "finish_previous":
        earlier.finish()
    opening.join_sweep(chosen)
    opened = Run(chosen, opening.first_config(config, config_include_keys, config_exclude_keys), _forget)
    if monitor_gym and not opened.disabled:
        errors.warn_once("monitor_gym is ignored. To keep a recording, log wandb.Video(its path).")
    return _make_current(opened) if chosen.reinit != "create_new" or not run else opened


def install(store: str | os.PathLike[str] | None = None, experiment: str | None = None) -> None:
    """Do for this process and its children what `resultstore run` does. Call it before any library imports wandb."""
    launch = redirection.current() or redirection.Launch()
    launch = launch._replace(experiment=experiment or launch.experiment)
    os.environ.update(redirection.variables(redirection.shared_store(os.fspath(store or "")), launch))
    if redirection.SITE not in sys.path:
        sys.path.insert(0, redirection.SITE)
    importlib.import_module("resultstore_hooks").install()
    modules.register()


def agent(
    sweep_id: str,
    function: Callable[[], object] | None = None,
    entity: str | None = None,
    project: str | None = None,
    count: int | None = None,
    forward_signals: object = None,
) -> None:
    """Call `function` for each trial, whose values `wandb.init` then has. With none, run the sweep's command."""
    sweeps.agent(sweep_id, function, count, lambda error: run.__exit__(None, error, None) if run else None)


def _attach(attach_id: bytes) -> Run:
    attached: Run = pickle.loads(attach_id)
    attached._hear_writers()
    return attached if run else _make_current(attached)


def _make_current(opened: Run) -> Run:
    globals().update(run=opened, config=opened.config, summary=opened.summary)
    return opened


def _forget(finished: Run) -> None:
    if finished is run:
        globals().update(run=None, config=_BeforeInit("config"), summary=_BeforeInit("summary"))


def log(
    data: dict[str, Any] | None = None, step: int | None = None, commit: bool | None = None, sync: object = None
) -> None:
    (run or _open_run("log")).log(data, step, commit)


def finish(exit_code: int | None = None, quiet: bool | None = None) -> None:
    if run:
        run.finish(exit_code)


def restore(name: str, run_path: str | None = None, replace: bool = False, root: str | None = None) -> Any:
    if run:
        return run.restore(name, run_path, replace, root)
    if run_path is None:
        raise UsageError("wandb.restore() needs a run_path such as 'project/id', or an open run.")
    return opening.restore_file(opening.resolve_settings(None), run_path, name, replace, root or os.getcwd())


def _open_run(name: str) -> Run:
    if run is None:
        raise Error(f"Call wandb.init() before wandb.{name}().")
    return run


def _of_the_run(name: str) -> Callable[..., Any]:
    return lambda *arguments, **options: getattr(_open_run(name), name)(*arguments, **options)


alert, define_metric, save, watch, unwatch = map(_of_the_run, ("alert", "define_metric", "save", "watch", "unwatch"))
log_artifact, log_model, link_model = map(_of_the_run, ("log_artifact", "log_model", "link_model"))
use_artifact, use_model, mark_preempting = map(_of_the_run, ("use_artifact", "use_model", "mark_preempting"))
join = finish
Artifact._log_to_open_run = log_artifact


def login(*arguments: object, key: object = None, **options: object) -> bool:
    """There is no server. The key is masked wherever it turns up later."""
    given_secrets.update([key] if isinstance(key, str) else ())
    return True


def termlog(string: str = "", *arguments: object, **options: object) -> None:
    print(string, file=sys.stderr)


setup = teardown = require = ensure_configured = login
termwarn = termerror = termlog

Api = unavailable("Api", "Read results with resultstore.Store: its trials(), progress(), best() and sql().")
controller = unavailable("controller", "Use wandb.sweep and wandb.agent, which need no server.")
plot_table = plot.plot_table

api = SimpleNamespace(api_key="local", default_entity=None)  # Libraries refuse to log where there is no key.


def _patch_tensorboard(*arguments: object, **options: object) -> None:
    opening.preset["sync_tensorboard"] = True
    if run:
        run.sync_tensorboard()


def _as_json(value: Any) -> str:
    return json.dumps(json_safe(plain_value(value)))


def _command_line() -> None:
    """What the real package's command `wandb` runs. Job scripts log in before they train."""
    if sys.argv[1:2] in (["sweep"], ["agent"]):
        sys.exit(f"Under resultstore, run `resultstore {sys.argv[1]}` instead. Nothing is sent to W&B.")
    if sys.argv[1:2] not in (["login"], ["online"], ["offline"], ["enabled"], ["status"]):
        sys.exit(f"Under resultstore, `wandb {' '.join(sys.argv[1:2])}` does nothing. Nothing is sent to W&B.")


def _set_variable(name: str) -> Callable[[str | None], None]:
    return lambda value: os.environ.update({name: value} if value else {})


_RUN, _CONFIG, _TENSORBOARD = {"Run": Run}, {"Config": Config}, {"patch": _patch_tensorboard, "unpatch": login}
_TYPES = {"WBValue": Attachment, "Media": Attachment}
modules.define(
    sys.modules[__name__],
    {
        "data_types": data_types,
        "errors": errors,
        "plot": plot,
        "env": {"set_project": _set_variable("WANDB_PROJECT"), "set_entity": _set_variable("WANDB_ENTITY")},
        "util": {"generate_id": generate_id, "json_dumps_safer": _as_json},
        "tensorboard": _TENSORBOARD,
        "wandb_run": _RUN,
        "wandb_config": _CONFIG,
        "cli.cli": {"cli": _command_line},
        "apis.public": {"Api": Api},
        "integration.tensorboard": _TENSORBOARD,
        "integration.sb3": modules.later("sb3_callback", "WandbCallback"),
        "integration.keras": modules.later("keras_callbacks", "WandbMetricsLogger", "WandbModelCheckpoint"),
        "sdk": {"Config": Config, "Summary": Summary, "Settings": Settings, "Artifact": Artifact},
        "sdk.wandb_run": _RUN,
        "sdk.wandb_config": _CONFIG,
        "sdk.wandb_summary": {"Summary": Summary, "SummarySubDict": Summary},
        "sdk.wandb_settings": {"Settings": Settings},
        "sdk.artifacts.artifact": {"Artifact": Artifact},
        "sdk.lib": {"RunDisabled": (_disabled := type("RunDisabled", (), {}))},
        "sdk.lib.disabled": {"RunDisabled": _disabled},
        "sdk.lib.printer": {"new_printer": lambda *_, **__: SimpleNamespace(display=termlog)},
        "sdk.lib.runid": {"generate_id": generate_id},
        "sdk.lib.config_util": {"ConfigError": errors.ConfigError},
        "sdk.data_types.base_types.wb_value": _TYPES,
        "sdk.data_types.base_types.media": _TYPES,
        **{
            f"sdk.data_types.{one.__name__.lower()}": {one.__name__: one}
            for one in (Audio, Histogram, Image, Table, Video)
        },
    },
)
wandb_sdk = globals()["sdk"]


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"resultstore's stand-in for wandb has no {name!r}. {_INSTEAD.get(name, '')}".strip())

    def __reduce__(self) -> tuple[Any, ...]:
        """joblib and Ray pickle a function with the modules that it uses."""
        return importlib.import_module, (__name__,)

    def __setattr__(self, name: str, value: Any) -> None:
        """Many scripts say `wandb.config = {...}`, and mean it to be stored."""
        if name == "config" and run:
            run.config.update(value)
        else:
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Module

pickle_under(__name__, **{name: value for name in __all__ if isinstance(value := globals()[name], type)})
pickle_under(__name__, Summary=Summary, _Chart=data_types.Chart, _RunLogger=opening.RunLogger)
pickle_under(__name__, _Definitions=Definitions, _Definition=Definition, _Statistics=Statistics, _Steps=SharedSteps)
pickle_under(__name__, _Hook=watching.Hook, _RunDestination=syncing.RunDestination)
pickle_under(__name__, _Increments=increments.Increments, _Logged=increments.Logged)
