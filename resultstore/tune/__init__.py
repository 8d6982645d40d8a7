"""Ray Tune's `ExperimentAnalysis` and reporters, answered from a store."""
