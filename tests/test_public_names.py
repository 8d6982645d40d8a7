"""The names that `resultstore` exports."""

import graphlib
import inspect
import re
from importlib import metadata

import pytest

import resultstore
from resultstore import errors
from tests.frozen.freeze import HERE
from tests.support import ROOT, run_python


def test_every_released_name_is_exported():
    for name in (HERE / "names.txt").read_text().split():
        assert getattr(resultstore, name) is not None
        assert name in resultstore.__all__
        assert name in dir(resultstore)


def test_every_error_class_is_exported():
    classes = inspect.getmembers(errors, inspect.isclass)
    assert {name for name, kind in classes if issubclass(kind, Exception)} <= {*resultstore.__all__}


def test_version_is_the_installed_one():
    assert resultstore.__version__ == metadata.version("resultstore")


def test_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="Sotre"):
        _ = resultstore.Sotre


def test_standard_keys_are_their_names_in_lower_case():
    keys = "TRAINING_ITERATION TIMESTEPS_TOTAL TIME_TOTAL_S NODE_IP EPISODE_REWARD_MEAN MEAN_ACCURACY MEAN_LOSS"
    assert [getattr(resultstore, name) for name in keys.split()] == keys.lower().split()
    assert resultstore.CONFIG_PREFIX == "config/"


def test_using_a_name_leaves_the_garbage_collector_as_it_was():
    done = run_python("""
        import gc, weakref, resultstore
        class Cycle:
            def __init__(self):
                self.own = self
        resultstore.Image
        first = weakref.ref(Cycle())
        for _ in range(5000):
            Cycle(), resultstore.Image, hasattr(resultstore, "nothing")
        print(first(), gc.isenabled())
    """)
    assert (done.stdout, done.stderr) == ("None True\n", "")


def test_logging_imports_neither_pandas_nor_alembic():
    resultstore.Store.create("sweep/results.db").close()
    done = run_python("""
        SQLLogger().close()
        assert "numpy" not in sys.modules
        from resultstore import CONFIG_PREFIX, UnifiedLogger, debug, pretty_print, tabular
        with UnifiedLogger({}, "sweep/a") as logger:
            logger.on_result({"x": 1})
        tabular.start("sweep/b", "sweep")
        tabular.stop()
        print({"pandas", "alembic"} & set(sys.modules))
    """)
    assert (done.stdout, done.stderr) == ("set()\n", "")


def test_every_package_is_listed_for_the_wheel():
    listed = re.search(r"^packages = \[(.*?)\]", (ROOT / "pyproject.toml").read_text(), re.DOTALL | re.MULTILINE)[1]
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("resultstore/**/__init__.py")}
    assert set(re.findall(r'"(.*)"', listed)) - {"resultstore.migrations", "resultstore.migrations.versions"} == found


def test_no_module_is_in_an_import_cycle():
    """Imports inside functions and under `TYPE_CHECKING` count, and so does a package's `__init__.py`."""
    graph = pytest.importorskip("grimp").build_graph("resultstore", cache_dir=None)
    graphlib.TopologicalSorter(
        {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    ).prepare()
