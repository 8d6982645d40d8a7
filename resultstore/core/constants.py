"""The standard keys of a result, and the names of the files in a trial's folder."""

TRAINING_ITERATION = "training_iteration"
TIMESTEPS_TOTAL = "timesteps_total"
TIME_TOTAL_S = "time_total_s"
NODE_IP = "node_ip"
EPISODE_REWARD_MEAN = "episode_reward_mean"
MEAN_ACCURACY = "mean_accuracy"
MEAN_LOSS = "mean_loss"

EXPR_RESULT_FILE = "result.json"
EXPR_PROGRESS_FILE = "progress.csv"
EXPR_PARAM_FILE = "params.json"
EXPR_PARAM_PICKLE_FILE = "params.pkl"
EXTRAS_FILE = "resultstore.extras"

# Folders of these names hold one part of a TensorBoard run, whose keys begin with that name.
SPLITS = frozenset({"train", "training", "val", "valid", "validation", "eval", "test", "metrics"})
