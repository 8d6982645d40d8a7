"""Fixtures for running earlier releases, from their own source."""

import functools
import io
import os
import shutil
import subprocess
import tarfile

import pytest

from tests.support import ROOT

FIRST_RELEASE, PREVIOUS_RELEASE = "3d27763", "05e2a1d"


@pytest.fixture(scope="session")
def source_of(tmp_path_factory):
    @functools.cache
    def unpacked(commit):
        command = ["git", "archive", commit, "resultstore", "tests/frozen"]
        archive = shutil.which("git") and subprocess.run(command, cwd=ROOT, capture_output=True)
        if not archive or archive.returncode:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the project's git history")
        folder = tmp_path_factory.mktemp("released")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extraction_filter = getattr(tarfile, "data_filter", None)
            files.extractall(folder)
        return folder

    return unpacked


@pytest.fixture
def first_release(source_of):
    """The environment in which a script imports it."""
    return {**os.environ, "PYTHONPATH": str(source_of(FIRST_RELEASE)), "RESULTSTORE_TIMEOUT": "1"}


@pytest.fixture
def previous_release(source_of):
    return {**os.environ, "PYTHONPATH": str(source_of(PREVIOUS_RELEASE))}
