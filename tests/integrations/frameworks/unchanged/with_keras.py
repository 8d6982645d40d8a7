import keras
import numpy as np
import wandb
from wandb.integration.keras import WandbMetricsLogger, WandbModelCheckpoint

with wandb.init(project="p", name="a"):
    keras.utils.set_random_seed(0)
    x = np.random.default_rng(0).normal(size=(16, 2))
    model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    callbacks = [WandbMetricsLogger(log_freq=2), WandbModelCheckpoint("model-{epoch}.keras")]
    model.fit(x, x[:, 0], 4, 2, 0, callbacks, validation_split=0.25)
