"""W&B's kinds of value, as rich values. They take what W&B's take, which is more than ours do."""

import io
import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from resultstore.core import scalars
from resultstore.core.attachments import MAX_BYTES, Attachment
from resultstore.core.containers import is_a
from resultstore.core.rich import audio, file, histogram, image, table, video
from resultstore.core.rich.inputs import caption_text, check_size, is_torch, numbers
from resultstore.core.values import MAX_DEPTH
from resultstore.errors import InvalidValueError
from resultstore.integrations.wandb.errors import UsageError, warn_once

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import NDArray

_PLAIN = frozenset({float, int, bool, str, type(None)})

_LONGEST_ARRAY = 32  # W&B keeps a longer one as a histogram, with this many bins.


class _Media(Attachment):
    def _copy_from(self, made: Attachment, caption: object = None) -> None:
        vars(self).update(vars(made), caption=caption_text(caption))


class Image(_Media):
    def __init__(
        self,
        data_or_path: Any,
        mode: str | None = None,
        caption: object = None,
        grouping: int | None = None,
        classes: Any = None,
        boxes: Any = None,
        masks: Any = None,
        file_type: str | None = None,
        normalize: bool = True,
    ) -> None:
        if boxes or masks:
            warn_once("The boxes and masks of a wandb.Image are not kept. Draw them into the image to keep them.")
        data = _figure_of(data_or_path) or data_or_path
        if isinstance(data, Attachment):
            self._copy_from(data, caption or data.caption)
            return
        if not (isinstance(data, str | os.PathLike) or image.is_picture(data) or image.is_figure(data)):
            data = _picture(numbers(data, "wandb.Image"), is_torch(data))
        self._copy_from(_large_file(data) or image.Image(data), caption)

    @property
    def image(self) -> Any:
        return self.load()


class Video(_Media):
    def __init__(
        self,
        data_or_path: Any,
        caption: object = None,
        fps: float | None = None,
        format: object = None,
        audio: Any = None,
    ) -> None:
        if audio is not None:
            warn_once("The audio of a wandb.Video is not kept. Log it as a wandb.Audio of its own.")
        data = data_or_path
        if isinstance(data, io.BytesIO):
            check_size(len(content := data.getvalue()), "The video")
            super().__init__("video", video.media_type_of(content, "The video"), content, caption_text(caption))
            return
        if not isinstance(data, str | os.PathLike):
            frames = numbers(data, "wandb.Video")
            moved = image.channels_last(frames, from_torch=True) if frames.ndim > 3 else None
            data = _eight_bits(frames if moved is None else moved)
        self._copy_from(_large_file(data) or video.Video(data, fps or 4), caption)


class Audio(_Media):
    def __init__(self, data_or_path: Any, sample_rate: int | None = None, caption: object = None) -> None:
        self._copy_from(_large_file(data_or_path) or audio.Audio(data_or_path, sample_rate), caption)


class Histogram(_Media):
    def __init__(self, sequence: Any = None, np_histogram: Any = None, num_bins: int = 64) -> None:
        if np_histogram is not None:
            counted = histogram.Histogram.from_counts(*np_histogram)
        elif math.prod(sequence.shape if hasattr(sequence, "shape") else [len(sequence)]):
            counted = histogram.Histogram(sequence, num_bins)
        else:
            counted = histogram.Histogram.of_nothing()
        self._copy_from(counted)

    @property
    def histogram(self) -> list[float]:
        return list(self.load().counts.tolist())

    @property
    def bins(self) -> list[float]:
        return list(self.load().edges.tolist())


class Html(_Media):
    """Kept as a file, which the dashboard offers and never runs."""

    def __init__(self, data: Any, inject: bool = True, data_is_not_path: bool = False) -> None:
        if not data_is_not_path and str(data).endswith(".html") and os.path.isfile(data):
            self._copy_from(_large_file(data) or file.File(data))
        else:
            self._copy_from(_file_of(data.read() if hasattr(data, "read") else data, "text/html"))


class Plotly(_Media):
    """Kept as the figure's JSON, or as an image of a Matplotlib figure."""

    def __init__(self, val: Any) -> None:
        figure = _figure_of(val)
        self._copy_from(image.Image(figure) if figure else _file_of(val.to_json(), "application/json"))


class Object3D(_Media):
    """Kept as a file: the one that is given, or JSON of the points."""

    def __init__(self, data_or_path: Any, caption: object = None, **options: object) -> None:
        if isinstance(data_or_path, str | os.PathLike):
            made: Attachment = file.File(data_or_path)
        elif hasattr(data_or_path, "read"):
            made = _file_of(data_or_path.read(), "application/octet-stream")
        else:
            made = _file_of(json.dumps(data_or_path, default=lambda array: array.tolist()), "application/json")
        self._copy_from(made, caption)


class Molecule(Object3D):
    pass


class Table:
    """Rows that may grow. Each call that logs it stores it as it is then or, if INCREMENTAL, appends its new rows."""

    MAX_ROWS = MAX_ARTIFACT_ROWS = 200_000  # Scripts read and set these. Ours are higher.

    def __init__(
        self,
        columns: Any = None,
        data: Any = None,
        rows: Any = None,
        dataframe: Any = None,
        *_: object,
        log_mode: str | None = "IMMUTABLE",
        **__: object,
    ) -> None:
        self.log_mode = log_mode
        data = next((given for given in (dataframe, data, rows) if given is not None), ())
        if table.is_frame(data):
            columns, data = data.columns, data.itertuples(index=False, name=None)
        self.columns: list[Any] = ["Input", "Output", "Expected"] if columns is None else list(columns)
        self.data: list[list[Any]] = []
        for row in data:
            self.add_data(*row)

    def add_data(self, *data: Any) -> None:
        if len(data) != len(self.columns):
            raise UsageError(f"The table has {len(self.columns)} columns, {self.columns}, and this row {len(data)}.")
        self.data.append(list(data))

    add_row = add_data

    def add_column(self, name: str, data: Any, optional: bool = False) -> None:
        self.data = self.data if self.columns else [[] for _ in data]
        if len(data) != len(self.data):
            raise UsageError(f"The table has {len(self.data)} rows, and the column {name!r} {len(data)}.")
        self.columns.append(name)
        for row, cell in zip(self.data, data, strict=True):
            row.append(cell)

    def add_computed_columns(self, fn: Callable[[int, dict[Any, Any]], Mapping[str, Any]]) -> None:
        computed = [fn(index, dict(zip(self.columns, row, strict=True))) for index, row in self.iterrows()]
        for name in computed[0] if computed else ():
            self.add_column(name, [row[name] for row in computed])

    def get_column(self, name: str, convert_to: str | None = None) -> Any:
        import numpy as np

        cells = [row[self.columns.index(name)] for row in self.data]
        return np.array(cells) if convert_to else cells

    def get_dataframe(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.data, columns=self.columns)

    def iterrows(self) -> Iterator[tuple[int, list[Any]]]:
        return enumerate(self.data)


class Chart(table.Table):
    """The table behind a chart of `wandb.plot`. As in W&B, it is stored under the key with `_table` added."""


def is_incremental(value: object) -> bool:
    return isinstance(value, Table) and value.log_mode == "INCREMENTAL"


def converted(data: Mapping[Any, Any], depth: int = 0, leave_incremental: bool = False) -> dict[Any, Any]:
    """With rich values for W&B's tables and charts, figures and long arrays, and with numbers for tensors of one."""
    if depth > MAX_DEPTH:
        return dict(data)  # For the logger to refuse.
    found = {}
    for key, value in data.items():
        try:
            stays = leave_incremental and is_incremental(value)
            found[f"{key}_table" if type(value) is Chart else key] = value if stays else _converted(value, depth)
        except InvalidValueError as error:
            warn_once(f"A value of {str(key)[:100]!r} is left out. {error}")
    return found


def _converted(value: Any, depth: int) -> Any:
    if type(value) in _PLAIN or isinstance(value, Attachment):
        return value
    if isinstance(value, dict):
        return converted(value, depth + 1)
    if isinstance(value, Table):
        return table.Table(value.data, value.columns)
    if type(value) in (list, tuple):
        return [_converted(item, depth + 1) for item in value] if depth < MAX_DEPTH else value
    if hasattr(value, "shape") and not table.is_frame(value):
        is_long = math.prod(value.shape) > _LONGEST_ARRAY and getattr(value.dtype, "kind", "f") in "biuf"
        return histogram.Histogram(value, _LONGEST_ARRAY) if is_long else scalars.unpacked(value)
    if hasattr(value, "to_plotly_json"):
        return Plotly(value)
    return _figure_of(value) or value


def _figure_of(value: Any) -> Any:
    """The figure of `pyplot` itself, or of anything drawn in a figure."""
    if getattr(value, "__name__", None) == "matplotlib.pyplot":
        return value.gcf()
    return value.figure if is_a(value, "matplotlib.artist", "Artist") else None


def _large_file(source: object) -> Attachment | None:
    """A file that is too large to show is kept as any other."""
    if isinstance(source, str | os.PathLike) and os.path.isfile(source) and os.path.getsize(source) > MAX_BYTES:
        return file.File(str(source), copy=True)
    return None


def _file_of(content: str | bytes, media_type: str) -> Attachment:
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    check_size(len(data), "The file")
    return Attachment("file", media_type, data)


def _picture(array: "NDArray[Any]", from_torch: bool) -> Any:
    """A batch is tiled."""
    while array.ndim > 3 and len(array) == 1:
        array = array[0]
    pixels = array[..., None] if array.ndim == 2 else image.channels_last(array, from_torch) if array.ndim > 2 else None
    if pixels is None or pixels.ndim > 4:
        raise UsageError(f"wandb.Image takes the shape HW, HWC or CHW with 1, 3 or 4 channels, not {array.shape}.")
    pixels = _eight_bits(pixels)
    return image.picture_of(video.tiled(pixels[:, None])[0] if pixels.ndim == 4 else pixels)


def _eight_bits(array: "NDArray[Any]") -> "NDArray[Any]":
    """Values in no usual range, as those of a normalised image, are stretched from black to white."""
    import numpy as np

    try:
        return image.eight_bits(array, "")
    except InvalidValueError:
        finite = np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0)
        return image.eight_bits((finite - finite.min()) / (np.ptp(finite) or 1), "")
