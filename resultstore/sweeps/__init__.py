"""Read a sweep in W&B's format, choose its configs, and decide which trials stop early."""
