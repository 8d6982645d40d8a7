"""The logger that writes for TensorBoard. Programs and pickles of the first release find its names here."""

from resultstore.loggers.tensorboard.events import EventFile, TbWriter, TFLogger, as_float, to_tf_values

__all__ = ["EventFile", "TbWriter", "TFLogger", "as_float", "to_tf_values"]
