"""A `SummaryWriter` that stands in for PyTorch's and tensorboardX's, and writes to a store."""

from resultstore.core.pickling import pickle_under
from resultstore.integrations.tensorboard.files import FileWriter
from resultstore.integrations.tensorboard.trials import Destination, FolderTrial
from resultstore.integrations.tensorboard.writer import SummaryWriter

__all__ = ["SummaryWriter"]

pickle_under(
    __name__, SummaryWriter=SummaryWriter, _FileWriter=FileWriter, _Destination=Destination, _FolderTrial=FolderTrial
)
