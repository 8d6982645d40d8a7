import ray
from ray import tune
from ray.air.integrations.wandb import WandbLoggerCallback


def train(config):
    for epoch in range(2):
        tune.report({"score": config["x"] + epoch})


ray.init(num_cpus=2, include_dashboard=False, object_store_memory=80_000_000)
run = tune.RunConfig("sweep", __file__.removesuffix(".py"), callbacks=[WandbLoggerCallback("p")], verbose=0)
tune.Tuner(train, param_space={"x": tune.grid_search([10])}, run_config=run).fit()
