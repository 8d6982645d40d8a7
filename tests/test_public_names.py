"""The names that `resultstore` exports."""

import ast
import inspect

import pytest

import resultstore
from resultstore import errors
from tests.support import run_python


def test_all_lists_exactly_what_can_be_imported_and_what_type_checkers_see():
    imports = [node for node in ast.walk(ast.parse(inspect.getsource(resultstore))) if isinstance(node, ast.ImportFrom)]
    homes = {name.name: node.module for node in imports if node.module.startswith("resultstore") for name in node.names}
    assert sorted(homes) == sorted(resultstore.__all__)
    assert {name: f"resultstore.{home}" for name, home in resultstore._HOMES.items()}.items() <= homes.items()
    for name in resultstore.__all__:
        assert getattr(resultstore, name) is not None
        assert name in dir(resultstore)


def test_every_error_class_is_exported():
    assert {name for name, _ in inspect.getmembers(errors, inspect.isclass) if name != "Iterable"} <= {
        *resultstore.__all__
    }


def test_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="Sotre"):
        _ = resultstore.Sotre


def test_standard_keys_are_their_names_in_lower_case():
    keys = "TRAINING_ITERATION TIMESTEPS_TOTAL TIME_TOTAL_S NODE_IP EPISODE_REWARD_MEAN MEAN_ACCURACY MEAN_LOSS"
    assert [getattr(resultstore, name) for name in keys.split()] == keys.lower().split()
    assert resultstore.CONFIG_PREFIX == "config/"


def test_logging_imports_neither_pandas_nor_alembic():
    resultstore.Store.create("sweep/results.db").close()
    done = run_python("""
        from resultstore import CONFIG_PREFIX, UnifiedLogger, debug, pretty_print, tabular
        with UnifiedLogger({}, "sweep/a") as logger:
            logger.on_result({"x": 1})
        tabular.start("sweep/b", "sweep")
        tabular.stop()
        print({"pandas", "alembic"} & set(sys.modules))
    """)
    assert (done.stdout, done.stderr) == ("set()\n", "")
