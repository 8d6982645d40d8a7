"""Which trials are best: by what metric, in what order, and across seeds."""
