"""`wandb.integration.sb3`. The results come through `sync_tensorboard`, as they do in W&B."""

import os

from stable_baselines3.common.callbacks import BaseCallback

from resultstore.integrations import wandb


class WandbCallback(BaseCallback):
    """Adds the model's attributes to the open run's config, and saves and watches the model where asked."""

    def __init__(
        self,
        verbose: int = 0,
        model_save_path: str | None = None,
        model_save_freq: int = 0,
        gradient_save_freq: int = 0,
        log: str | None = "all",
    ) -> None:
        super().__init__(verbose)
        wandb._open_run("integration.sb3.WandbCallback")
        if model_save_freq and model_save_path is None:
            raise wandb.UsageError("model_save_freq needs a model_save_path.")
        self.model_save_path, self.model_save_freq = model_save_path, model_save_freq
        self.gradient_save_freq, self.log = gradient_save_freq, log
        if model_save_path is not None:
            os.makedirs(model_save_path, exist_ok=True)
            self.path = os.path.join(model_save_path, "model.zip")

    def save_model(self) -> None:
        self.model.save(self.path)
        wandb.save(self.path, base_path=self.model_save_path)

    def _init_callback(self) -> None:
        settings = {key: one if type(one) in (int, float) else str(one) for key, one in vars(self.model).items()}
        wandb.config.setdefaults({"algo": type(self.model).__name__, **settings})
        if self.gradient_save_freq > 0:
            wandb.watch(self.model.policy, log=self.log, log_freq=self.gradient_save_freq)

    def _on_step(self) -> bool:
        if self.model_save_freq > 0 and not self.n_calls % self.model_save_freq:
            self.save_model()
        return True

    def _on_training_end(self) -> None:
        if self.model_save_path is not None:
            self.save_model()
