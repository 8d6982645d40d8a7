"""Builders of other tools' logs."""

import json
from pathlib import Path

import pytest


@pytest.fixture
def write(tmp_path):
    """Writes a file under `logs`: bytes, text as it is, a list as JSON Lines, or a dict as JSON."""

    def make(name, content="", mode="w"):
        path = tmp_path.resolve() / "logs" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, list):
            content = "".join(json.dumps(line) + "\n" for line in content)
        elif isinstance(content, dict):
            content = json.dumps(content, indent=2)
        with open(path, mode + "b") as file:
            file.write(content.encode() if isinstance(content, str) else content)
        return path

    return make


@pytest.fixture
def snapshot():
    """Every name under a folder, with its content and time."""
    return lambda folder: {
        path: (path.is_file() and path.read_bytes(), path.stat().st_mtime_ns) for path in Path(folder).rglob("*")
    }
