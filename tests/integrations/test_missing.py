"""The adapters where their frameworks are not installed."""

import pkgutil
import re

import pytest

from resultstore import integrations
from tests.support import ROOT, run_forked, run_python

PACKAGES = {
    "hydra": "hydra",
    "keras": "keras",
    "lightgbm": "lightgbm",
    "lightning": "lightning pytorch_lightning",
    "optuna": "optuna",
    "ray": "ray",
    "sb3": "stable_baselines3",
    "transformers": "transformers",
    "xgboost": "xgboost",
}
DROP_INS = ("tensorboard", "wandb")  # They need no framework.
MODULES = [module.name for module in pkgutil.iter_modules(integrations.__path__)]
ADAPTERS = [name for name in MODULES if not name.startswith("_") and name not in DROP_INS]


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_missing_framework_error_names_an_extra_that_exists(adapter):
    done = run_forked(
        f"""
        from resultstore import ResultStoreError
        sys.modules.update(dict.fromkeys({PACKAGES[adapter].split()}))  # Hides the framework, should it be installed.
        try:
            import resultstore.integrations.{adapter}
        except ImportError as error:
            print(isinstance(error, ResultStoreError), error)
        """
    )
    assert done.stdout.startswith("True "), done.stderr
    assert f"resultstore[{adapter}]" in done.stdout
    assert re.search(rf"^{adapter} = \[", (ROOT / "pyproject.toml").read_text(), re.MULTILINE)


def test_package_of_adapters_imports_no_framework():
    done = run_python(
        f"""
        sys.modules.update(dict.fromkeys({" ".join(PACKAGES.values()).split()}))
        import resultstore.integrations
        """
    )
    assert done.returncode == 0, done.stderr
