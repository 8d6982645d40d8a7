"""Let pickles find the classes that have moved since a release made them."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

# Where each module's classes and functions are now. Ray's `tuner.pkl` holds callbacks and reporters.
_MOVED = {
    "analysis": "tune.analysis",
    "reporters": "tune.reporters",
    "care.merging": "admin.merge",
    "formats.exporting": "exporters.export",
    "formats.importing": "importers.pipeline",
    "formats.remarks": "importers.parsers.diagnostics",
    "read.ranking": "scoring.scores",
    "read.trials": "query.trials",
    "report.status": "render.status",
    "schema.location": "db.location",
    "write.events": "journal.events",
    "write.recovery": "ingest.background.recovery",
}
_NAMES = {f"resultstore.{name}" for module in _MOVED for name in (module, module.partition(".")[0])}


class _FormerModules(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in _NAMES else None

    def exec_module(self, module: ModuleType) -> None:
        if home := _MOVED.get(module.__name__.removeprefix("resultstore.")):
            vars(module)["__getattr__"] = import_module(f"resultstore.{home}").__getattribute__


def install() -> None:
    sys.meta_path.append(_FormerModules())
