"""Give a stored rich value back as the object that one works with."""

from typing import Any

from resultstore.core.attachments import Attachment
from resultstore.core.rich import audio, histogram, image, table, video


def load(attachment: Attachment) -> Any:
    """By its kind. A format that nothing here decodes comes as its bytes, and a large file as its path."""
    if attachment.sha256 is None and "://" in str(attachment.path):
        return attachment.path
    if attachment.sha256 is None or (attachment.is_large and attachment.kind == "file"):
        return attachment.source()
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
