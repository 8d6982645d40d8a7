"""Rich values for the formats that hold only text: their bytes go to a folder, and the result names the file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from resultstore.core import filecopies
from resultstore.core.attachments import Attachment, suffix
from resultstore.core.rich.detection import replace_attachments

FOLDER = "media"


def with_files(result: Mapping[str, Any], folder: Path) -> Mapping[str, Any]:
    """A file is named by its content, so loggers that share a folder write it once. A histogram is its JSON text."""

    def named(attachment: Attachment) -> str | None:
        if attachment.sha256 is None:
            return attachment.path
        if attachment.kind == "histogram":
            return attachment.read().decode()
        name = f"{FOLDER}/{attachment.sha256[:32]}{suffix(attachment.media_type)}"
        if not (folder / name).exists():
            (folder / FOLDER).mkdir(exist_ok=True)
            with attachment.open() as source, filecopies.replacing(folder / name) as file:
                filecopies.copy(source, file)
        return name

    return replace_attachments(result, named)
