"""Tell the user's own code from a library's."""

import functools
import sys
from pathlib import Path

_LIBRARIES = (sys.stdlib_module_names | {"resultstore"}) - {"__main__"}
_INSTALL_FOLDERS = ("site-packages", "dist-packages")


@functools.lru_cache(maxsize=1024)
def is_library(module: str | None) -> bool:
    """Whether a module is Python's own or was installed, other than from a folder of the user's."""
    if not module:
        return True
    package = module.partition(".")[0]
    if package in _LIBRARIES:
        return True
    if package in ("__main__", "__mp_main__"):
        return False
    for name in (module, package):
        if file := getattr(sys.modules.get(name), "__file__", None):
            installed = [folder for folder in Path(file).parents if folder.name in _INSTALL_FOLDERS]
            return bool(installed) and package not in _installed_from_folders(installed[0])
    return False


@functools.cache
def _installed_from_folders(site: Path) -> frozenset[str]:
    """The packages of `pip install .`. Conda's have the same record, of the folder where they were built."""
    from importlib.metadata import distributions

    return frozenset(
        file.parts[0].removesuffix(".py")
        for found in distributions(path=[str(site)])
        if '"dir_info"' in (found.read_text("direct_url.json") or "")
        and "conda" not in (found.read_text("INSTALLER") or "")
        for file in found.files or ()
    )
