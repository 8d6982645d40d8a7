"""The loggers that a training loop writes to."""
