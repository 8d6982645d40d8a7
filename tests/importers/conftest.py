import shutil
from pathlib import Path

import pytest


@pytest.fixture
def sample(tmp_path):
    """Copies what a tool really wrote to `logs`."""

    def copy(tool):
        return shutil.copytree(Path(__file__).parent / "samples" / tool, tmp_path.resolve() / "logs" / tool)

    return copy
