"""The methods of PyTorch's and tensorboardX's writers. Where their arguments differ, both forms are taken."""

import functools
import json
import os
import socket
import time
from array import array
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import TracebackType
from typing import Any, TypeVar

from resultstore.core.rich.file import File
from resultstore.errors import InvalidTypeError
from resultstore.integrations._configs import storable
from resultstore.integrations._recording import check_options
from resultstore.integrations.tensorboard import conversions
from resultstore.integrations.tensorboard.files import FileWriter
from resultstore.integrations.tensorboard.trials import Destination, destination_of
from resultstore.loggers.files import Folder

_Self = TypeVar("_Self", bound="SummaryWriter")
_FLOAT = frozenset({float})


class SummaryWriter:
    """Logs the trial that `log_dir` stands for. Calls at one step read back as one result, and each outlives a kill.

    `max_queue`, `flush_secs`, `filename_suffix` and `comet_config` are accepted and have no effect.

    Args:
        log_dir: The trial's folder; tensorboardX calls it `logdir`. Default: `runs/<date>_<host><comment>`.
        comment: The end of the default folder's name.
        purge_step: Supersede the stored results from this step on.
        write_to_disk: False drops every value.
        **options: `SQLLogger`'s, such as `store` and `config`. An unknown one raises `InvalidTypeError`.
    """

    # Subclasses name their attributes freely, so ours are mangled.
    def __init__(
        self,
        log_dir: Folder | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
        write_to_disk: bool = True,
        *,
        logdir: Folder | None = None,
        comet_config: Mapping[str, Any] | None = None,
        _destination: Destination | None = None,
        **options: Any,
    ) -> None:
        check_options(options, "Beside those of PyTorch and tensorboardX, SummaryWriter")
        dated = f"{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment or ''}"
        self.log_dir = self.logdir = logdir or log_dir or os.path.join("runs", dated)
        self.purge_step, self.max_queue = purge_step, max_queue
        self.flush_secs, self.filename_suffix = flush_secs, filename_suffix
        self.file_writer: FileWriter | None = None
        self.all_writers: dict[str, FileWriter] | None = None
        self.__charts: dict[tuple[str, ...], tuple[str, ...]] = {}  # Keys, by the main tag and its lines.
        self.__calls: list[tuple[str, ...]] = []  # The keys of each `add_scalars`, and then its time, step and values:
        self.__points = array("d")
        if _destination or not write_to_disk:
            self.__destination, self.__prefix = _destination or Destination(), ""
        else:
            self.__destination, self.__prefix = destination_of(self.log_dir, options)
        self.__writer()
        if comet_config and not comet_config.get("disabled"):
            self.__destination.warn_once("comet", "Nothing is sent to Comet, so comet_config has no effect.")

    @functools.cached_property
    def default_bins(self) -> list[float]:
        """TensorFlow's edges, for subclasses that count with them."""
        edges = [1e-12 * 1.1**power for power in range(774)]
        return [*(-edge for edge in reversed(edges)), 0, *edges]

    def get_logdir(self) -> Any:
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Any = None,
        walltime: float | None = None,
        new_style: Any = False,
        double_precision: Any = False,
        display_name: str = "",
        summary_description: str = "",
    ) -> None:
        """A value keeps all its digits. With no step, it is at step 0."""
        # `FileWriter.add_number`, written out: training calls this at every step.
        writer = self.file_writer or self.__writer()
        key, destination = writer.prefix + tag, writer.destination
        destination.add(
            {key: scalar_value if type(scalar_value) is float else _number(scalar_value, key)},
            global_step if type(global_step) is int else writer.step(global_step),
            writer.default_time if walltime is None else walltime,
        )
        destination.number_keys.add(key)

    def add_scalars(
        self, main_tag: str, tag_scalar_dict: Mapping[str, Any], global_step: Any = None, walltime: float | None = None
    ) -> None:
        """Each line of the chart is the key `<main_tag>/<line>`."""
        writer = self.file_writer or self.__writer()
        if (keys := self.__charts.get(chart := (main_tag, *tag_scalar_dict))) is None:
            keys = self.__charts[chart] = tuple(f"{writer.prefix}{main_tag}/{line}" for line in tag_scalar_dict)
            writer.destination.number_keys.update(keys)
        numbers = list(tag_scalar_dict.values())
        if not _FLOAT.issuperset(map(type, numbers)):
            numbers = list(map(_number, numbers, keys))
        if numbers:
            step = global_step if type(global_step) is int else writer.step(global_step)
            at = writer.default_time if walltime is None else walltime
            writer.destination.add(dict(zip(keys, numbers)), step, at)  # noqa: B905
            self.__points.fromlist([at or time.time(), step, *numbers])
            self.__calls.append(keys)

    def export_scalars_to_json(self, path: Folder) -> None:
        """The time, step and value of what `add_scalars` was given since the last export."""
        calls, points, self.__calls, self.__points = self.__calls, iter(self.__points), [], array("d")
        exported: dict[str, list[tuple[float, int, float]]] = {}
        for keys in calls:
            at, step = next(points), int(next(points))
            for key in keys:
                name = os.path.join(self.log_dir, key.removeprefix(self.__prefix))
                exported.setdefault(name, []).append((at, step, next(points)))
        with open(path, "w", encoding="utf-8") as file:
            json.dump(exported, file)

    def add_hparams(
        self,
        hparam_dict: Any,
        metric_dict: Mapping[str, Any],
        hparam_domain_discrete: Any = None,
        run_name: Any = None,
        global_step: Any = None,
        name: str | None = None,
    ) -> None:
        """Adds to this trial's config. Other values for the same keys make a trial of their own."""
        if isinstance(hparam_domain_discrete, str):  # tensorboardX has `name` and `global_step` in these places.
            name = hparam_domain_discrete
        if not isinstance(run_name, str | os.PathLike | None):
            run_name, global_step = None, run_name
        writer = self.__writer()
        result = {f"{writer.prefix}{tag}": _number(value, tag) for tag, value in metric_dict.items()}
        step = None if global_step is None else writer.step(global_step)
        writer.destination.add_hparams(storable(hparam_dict), result, step, run_name or name)

    def add_text(self, tag: str, text_string: str, global_step: Any = None, walltime: float | None = None) -> None:
        """A Markdown table of params and values is also the config."""
        self.__writer().add_value(tag, lambda: _text(text_string), global_step, walltime)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: Any = None,
        bins: Any = "tensorflow",
        walltime: float | None = None,
        max_bins: int | None = None,
    ) -> None:
        """The default is 64 equal bins."""
        self.__writer().add_value(tag, lambda: conversions.histogram(values, bins, max_bins), global_step, walltime)

    def add_histogram_raw(
        self,
        tag: str,
        min: Any,
        max: Any,
        num: Any,
        sum: Any,
        sum_squares: Any,
        bucket_limits: Any,
        bucket_counts: Any,
        global_step: Any = None,
        walltime: float | None = None,
    ) -> None:
        self.__writer().add_value(
            tag, lambda: conversions.raw_histogram(bucket_counts, bucket_limits, min, max), global_step, walltime
        )

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        self.__writer().add_value(tag, lambda: conversions.image(img_tensor, dataformats), global_step, walltime)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:
        """One grid. For a list, `dataformats` may be that of each image."""
        if isinstance(img_tensor, list) and "N" not in dataformats.upper():
            dataformats = "N" + dataformats
        self.__writer().add_value(tag, lambda: conversions.image(img_tensor, dataformats), global_step, walltime)

    def add_image_with_boxes(
        self,
        tag: str,
        img_tensor: Any,
        box_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        rescale: Any = 1,
        dataformats: Any = "CHW",
        labels: Any = None,
    ) -> None:
        if isinstance(rescale, str):  # tensorboardX has `dataformats` and `labels` in these places.
            rescale, dataformats, labels = 1, rescale, labels if dataformats == "CHW" else dataformats
        self.__writer().add_value(
            tag,
            lambda: conversions.image_with_boxes(img_tensor, box_tensor, dataformats, labels, rescale),
            global_step,
            walltime,
        )

    def add_figure(
        self, tag: str, figure: Any, global_step: Any = None, close: bool = True, walltime: float | None = None
    ) -> None:
        """Goes through `add_image`, which a subclass may have overridden."""
        if isinstance(figure, list):
            pixels = [conversions.figure_pixels(one, close) for one in figure]
            self.add_image(tag, pixels, global_step, walltime, dataformats="NCHW")
        else:
            self.add_image(tag, conversions.figure_pixels(figure, close), global_step, walltime, dataformats="CHW")

    def add_video(
        self,
        tag: str,
        vid_tensor: Any,
        global_step: Any = None,
        fps: float = 4,
        walltime: float | None = None,
        dataformats: str = "NTCHW",
    ) -> None:
        self.__writer().add_value(tag, lambda: conversions.video(vid_tensor, fps, dataformats), global_step, walltime)

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: Any = None,
        sample_rate: int = 44100,
        walltime: float | None = None,
    ) -> None:
        self.__writer().add_value(tag, lambda: conversions.audio(snd_tensor, sample_rate), global_step, walltime)

    def add_tensor(self, tag: str, tensor: Any, global_step: Any = None, walltime: float | None = None) -> None:
        """A file that `numpy.load` reads."""
        self.__writer().add_value(tag, lambda: conversions.arrays("tensor", tensor=tensor), global_step, walltime)

    def add_mesh(
        self,
        tag: str,
        vertices: Any,
        colors: Any = None,
        faces: Any = None,
        config_dict: Any = None,
        global_step: Any = None,
        walltime: float | None = None,
    ) -> None:
        """A file that `numpy.load` reads."""
        self.__writer().add_value(
            tag,
            lambda: conversions.arrays("mesh", vertices=vertices, colors=colors, faces=faces),
            global_step,
            walltime,
        )

    def add_embedding(
        self,
        mat: Any,
        metadata: Any = None,
        label_img: Any = None,
        global_step: Any = None,
        tag: str = "default",
        metadata_header: Any = None,
    ) -> None:
        """A table under `embeddings/<tag>`."""
        self.__writer().add_value(
            f"embeddings/{tag}",
            lambda: conversions.embedding(mat, metadata, label_img, metadata_header),
            global_step,
            None,
        )

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: Any = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: float | None = None,
    ) -> None:
        """A table with a row for each threshold."""
        self.__writer().add_value(
            tag, lambda: conversions.pr_curve(labels, predictions, num_thresholds, weights), global_step, walltime
        )

    def add_pr_curve_raw(
        self,
        tag: str,
        true_positive_counts: Any,
        false_positive_counts: Any,
        true_negative_counts: Any,
        false_negative_counts: Any,
        precision: Any,
        recall: Any,
        global_step: Any = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: float | None = None,
    ) -> None:
        counts = true_positive_counts, false_positive_counts, true_negative_counts, false_negative_counts
        self.__writer().add_value(tag, lambda: conversions.pr_table(*counts, precision, recall), global_step, walltime)

    def add_graph(
        self, model: Any, input_to_model: Any = None, verbose: bool = False, use_strict_trace: bool = True
    ) -> None:
        """Stores nothing, and does not run the model."""
        self.__writer().add_graph(None)

    def add_onnx_graph(self, prototxt: Any = None, onnx_model_file: Any = None) -> None:
        self.__writer().add_value("onnx_graph", lambda: File(prototxt or onnx_model_file), None, None)

    def add_openvino_graph(self, xmlname: Any) -> None:
        self.__writer().add_value("openvino_graph", lambda: File(xmlname), None, None)

    def add_custom_scalars(self, layout: Any) -> None:
        self.__warn_of_layouts()

    def add_custom_scalars_multilinechart(self, tags: Any, category: str = "default", title: str = "untitled") -> None:
        self.__warn_of_layouts()

    def add_custom_scalars_marginchart(self, tags: Any, category: str = "default", title: str = "untitled") -> None:
        self.__warn_of_layouts()

    @contextmanager
    def use_metadata(self: _Self, *, global_step: Any = None, walltime: float | None = None) -> Iterator[_Self]:
        """The step and time of the calls in the block that give none."""
        writer = self.__writer()
        before = writer.default_step, writer.default_time
        writer.default_step, writer.default_time = writer.step(global_step), walltime
        try:
            yield self
        finally:
            writer.default_step, writer.default_time = before

    def flush(self) -> None:
        """Lets readers see every earlier call. It neither raises nor waits long for a store that is busy."""
        if self.file_writer:
            self.file_writer.flush()

    def close(self) -> None:
        """Ends the attempt. A further call goes on in the same trial."""
        writer, self.file_writer, self.all_writers = self.file_writer, None, None
        if writer:
            self.__destination.detach(writer)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error and self.file_writer:
            self.__destination.fail(error)
        self.close()

    def __writer(self) -> FileWriter:
        if not (writer := self.file_writer):
            folder = os.fspath(self.log_dir)
            self.file_writer = writer = FileWriter(folder, self.__destination, self.__prefix, self.purge_step)
            self.all_writers, self.purge_step = {folder: writer}, None
        return writer

    _get_file_writer = __writer  # Subclasses call this, although it is private.

    def __warn_of_layouts(self) -> None:
        self.__destination.warn_once(
            "layout", "A store keeps no custom layout of scalars. Put keys in one chart in the dashboard instead."
        )


def _text(value: Any) -> str:
    """An enum of strings gives its value, as it does when it is encoded."""
    return str.__str__(value) if isinstance(value, str) else str(value)


def _number(value: Any, tag: str) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        shape = f" of shape {tuple(value.shape)}" if hasattr(value, "shape") else ""
        raise InvalidTypeError(
            f"The scalar {tag!r} must be one number, not {type(value).__name__}{shape}. Log its mean, or a histogram."
        ) from None
