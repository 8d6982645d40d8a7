"""The Stable-Baselines3 adapter."""

import gymnasium
import numpy as np
import pytest
import torch
from matplotlib import pyplot
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from stable_baselines3.common.logger import Figure, HParam, Image, Video, configure
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from resultstore import ResultStoreWarning, SQLLogger
from resultstore.integrations.sb3 import ResultStoreCallback
from tests.integrations.frameworks.records import (
    checkpoints,
    csv_rows,
    files,
    only_error,
    statuses,
    stored,
)


class AtStep(BaseCallback):
    def __init__(self, step, action):
        super().__init__()
        self.step, self.action = step, action

    def _on_step(self):
        if self.num_timesteps == self.step:
            self.action(self.logger)
        return True


def ppo():
    return PPO("MlpPolicy", "CartPole-v1", n_steps=32, batch_size=32, n_epochs=1, gamma=0.9, seed=0)


def dqn():
    return DQN("MlpPolicy", "CartPole-v1", learning_starts=32, buffer_size=500, gamma=0.9, seed=0)


@pytest.mark.parametrize("make", [ppo, dqn])
def test_store_equals_the_csv_output(store, names, make):
    model = make()
    model.set_logger(configure("csv", ["csv"]))
    model.learn(128, ResultStoreCallback(**names), log_interval=1)
    model.logger.close()
    rows = [{**row, "step": row["time/total_timesteps"]} for row in csv_rows("csv/progress.csv")]
    assert "train/loss" in rows[-1]
    # The file has a float32 in its shortest text.
    assert stored(store) == [pytest.approx(row, rel=1e-6) for row in rows]
    assert statuses(store) == ["TERMINATED"]
    expected = {"algorithm": type(model).__name__, "env": "CartPole-v1", "gamma": 0.9, "seed": 0}
    assert expected.items() <= store.trial("a").config.items()


def test_loaded_model_supersedes_the_timesteps_after_its_checkpoint(store, names):
    ppo().learn(128, [ResultStoreCallback(**names), CheckpointCallback(64, "saved")])
    model = PPO.load("saved/rl_model_64_steps", gymnasium.make("CartPole-v1"))
    model.learn(32, ResultStoreCallback(**names), reset_num_timesteps=False)
    assert store.progress("a")[["attempt", "step"]].values.tolist() == [[1, 32], [1, 64], [2, 96]]


def test_learning_in_parts_with_one_callback_is_one_trial(store, url):
    model, callback = ppo(), ResultStoreCallback(store=url)
    model.set_logger(configure("csv", ["csv"]))
    for _ in range(2):
        model.learn(64, callback, reset_num_timesteps=False)
    model.learn(32, reset_num_timesteps=False)
    model.logger.close()
    assert len(store.trials()) == 1
    assert list(store.progress()["step"]) == [32, 64, 96, 128]


def test_hyperparameters_join_the_config_and_excluded_keys_are_left_out(store, names):
    def record(logger):
        logger.record("hparams", HParam({"reward_scale": 2}, {"kept": 0}))
        logger.record("hidden", 1, exclude="resultstore")
        logger.record("kept", 1)

    ppo().learn(32, [ResultStoreCallback(**names), AtStep(5, record)])
    (result,) = stored(store)
    assert result.keys() & {"hparams", "frame", "hidden", "kept"} == {"kept"}
    assert {"reward_scale": 2, "gamma": 0.9}.items() <= store.trial("a").config.items()


def test_failure_is_stored_with_its_traceback(store, names):
    with pytest.raises(ZeroDivisionError), SQLLogger(**names) as logger:
        ppo().learn(128, [ResultStoreCallback(logger), AtStep(70, lambda _: 1 / 0)])
    assert statuses(store) == ["ERROR"]
    assert "in collect_rollouts" in only_error(store).traceback
    assert list(store.progress("a")["step"]) == [32, 64]


@pytest.mark.parametrize("in_workers", [False, True])
def test_environments_that_hold_a_lambda_train_and_save_as_without_it(store, url, in_workers):
    def env():
        return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda reward: reward / 2)

    def train(folder, *callbacks):
        envs = VecNormalize(SubprocVecEnv([env, env], "fork") if in_workers else DummyVecEnv([env, env]))
        model = PPO("MlpPolicy", envs, n_steps=16, batch_size=32, n_epochs=1, seed=0)
        model.learn(64, [*callbacks, CheckpointCallback(16, folder)])
        envs.close()
        return model.policy.state_dict()

    plain, ours = train("without/a"), train("with/a", ResultStoreCallback(logdir="with/a", store=url))
    torch.testing.assert_close(ours, plain, rtol=0, atol=0)
    assert files("with/a") == files("without/a") == {"rl_model_32_steps.zip", "rl_model_64_steps.zip"}
    assert statuses(store) == ["TERMINATED"]
    assert store.trial("a").config["env"] == "CartPole-v1"


@pytest.mark.parametrize("order", [1, -1], ids=["ours first", "ours last"])
def test_checkpoints_lie_at_their_timesteps_and_make_none(store, names, order):
    ppo().learn(96, [ResultStoreCallback(**names), CheckpointCallback(48, "saved")][::order])
    assert checkpoints(store) == [(96, "rl_model_96_steps.zip"), (None, "rl_model_48_steps.zip")]
    assert set(store.progress()["step"]) == {32, 64, 96}


@pytest.mark.parametrize("order", [1, -1], ids=["ours first", "ours last"])
def test_best_evaluation_leads_to_the_best_model(store, names, order):
    evaluation = EvalCallback(Monitor(gymnasium.make("CartPole-v1")), None, None, 1, 20, None, "saved", verbose=0)
    ppo().learn(96, [ResultStoreCallback(**names), evaluation][::order])
    best = store.best("eval/mean_reward", "max", scope="best")
    assert checkpoints(store) == [(best.step, "best_model.zip")]
    assert PPO.load(best.result["checkpoint"].path).num_timesteps == best.step


def test_figures_images_and_videos_are_stored_and_a_bad_one_only_warns(store, names):
    frames, figure = torch.randint(0, 256, (1, 2, 3, 4, 5), dtype=torch.uint8), pyplot.figure(figsize=(1, 1), dpi=20)

    def record(logger):
        logger.record("video", Video(frames, fps=10))
        logger.record("images", Image(frames[0], "NCHW"))
        logger.record("figure", Figure(figure, close=True))
        logger.record("bad", Image(np.full((2, 2), np.nan), "HW"))

    with pytest.warns(ResultStoreWarning, match="'bad' is not stored. Image was given NaN"):
        ppo().learn(32, [ResultStoreCallback(**names), AtStep(5, record)])
    (result,), pixels = stored(store), frames[0].permute(0, 2, 3, 1).tolist()
    assert result["video"].load().tolist() == [np.asarray(one.load()).tolist() for one in result["images"]] == pixels
    assert (result["figure"].load().size, pyplot.get_fignums()) == ((20, 20), [])
