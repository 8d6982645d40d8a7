"""MLflow on SQLite. It takes only numbers as metrics."""

import time

import mlflow
from mlflow.entities import Metric, Param
from workloads import numbers_of

mlflow.set_tracking_uri("sqlite:///mlflow.db")


class Run:
    def __init__(self, name, config):
        mlflow.start_run(run_name=name)
        mlflow.log_params(config)
        self.close = mlflow.end_run

    def log(self, result, step):
        mlflow.log_metrics(numbers_of(result), step)


def fill(name, config, results):
    client, now = mlflow.MlflowClient(), int(time.time() * 1000)
    run = client.create_run("0", run_name=name).info.run_id
    metrics = [Metric(key, value, now, step) for step, result in enumerate(results, 1) for key, value in result.items()]
    client.log_batch(run, metrics, [Param(key, str(value)) for key, value in config.items()])
    client.set_terminated(run)


class Reader:
    def __init__(self):
        import pandas

        self.pd = pandas

    def curve(self, name):
        return self.frame(*mlflow.MlflowClient().search_runs(["0"], f"run_name = '{name}'"))

    def best(self, key):
        return (
            mlflow.MlflowClient().search_runs(["0"], order_by=[f"metrics.{key} DESC"], max_results=1)[0].info.run_name
        )

    def table(self):
        return mlflow.search_runs(["0"]).rename(columns=lambda name: name.removeprefix("metrics."))

    def history(self):
        return self.pd.concat({run.info.run_name: self.frame(run) for run in mlflow.MlflowClient().search_runs(["0"])})

    def frame(self, run):
        history = mlflow.MlflowClient().get_metric_history
        return self.pd.DataFrame(
            {key: {m.step: m.value for m in history(run.info.run_id, key)} for key in run.data.metrics}
        )
