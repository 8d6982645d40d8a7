"""A `SummaryWriter` that stands in for PyTorch's and tensorboardX's, and writes to a store."""

from resultstore.integrations.tensorboard.writer import SummaryWriter

__all__ = ["SummaryWriter"]
