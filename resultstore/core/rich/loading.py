"""Give a stored rich value back as the object that one works with."""

from pathlib import Path
from typing import Any

from resultstore.core.attachments import Attachment
from resultstore.core.rich import audio, histogram, image, table, video


def load(attachment: Attachment) -> Any:
    """By its kind. A format that nothing here decodes, such as MP4, comes as its bytes."""
    if attachment.sha256 is None and attachment.path:
        return attachment.path if "://" in attachment.path else Path(attachment.path)
    data = attachment.read()
    match attachment.kind:
        case "image" if attachment.media_type != image.SVG:
            return image.opened(data, "The image")
        case "audio":
            return audio.load_sound(data) or data
        case "video" if attachment.media_type.startswith("image/"):
            return video.load_frames(data)
        case "histogram":
            return histogram.load_bins(data)
        case "table":
            return table.load_frame(data)
        case "text":
            return data.decode(errors="replace")
    return data
