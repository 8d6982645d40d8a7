import wandb
from stable_baselines3 import PPO
from wandb.integration.sb3 import WandbCallback

with wandb.init(project="p", name="a", config={"env": "CartPole-v1"}, sync_tensorboard=True) as run:
    model = PPO("MlpPolicy", "CartPole-v1", n_steps=64, n_epochs=1, seed=0, tensorboard_log="runs")
    model.learn(192, WandbCallback(model_save_path="models"))
    model.logger.close()
