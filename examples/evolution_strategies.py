"""Find a policy that balances a pole on a cart with evolution strategies, logging through `tabular`."""

import time

import numpy as np

from resultstore import Store, tabular

FOLDER = "runs/es/cartpole"
CONFIG = {"pairs": 20, "sigma": 0.1, "lr": 0.02, "generations": 15, "max_steps": 300, "seed": 0}


def episode_lengths(policies, rng):
    """How long each linear policy keeps its pole within 12 degrees of upright and its cart on the track."""
    state = rng.uniform(-0.05, 0.05, policies.shape)
    is_up = np.ones(len(policies), dtype=bool)
    lengths = np.zeros(len(policies), dtype=int)
    for _ in range(CONFIG["max_steps"]):
        _, speed, angle, spin = state.T
        force = 10 * np.tanh((policies * state).sum(axis=1) * 5)
        # A cart of 1 kg, and a pole of 0.1 kg and 1 m.
        push = (force + 0.05 * spin**2 * np.sin(angle)) / 1.1
        turn = (9.8 * np.sin(angle) - push * np.cos(angle)) / (2 / 3 - 0.05 * np.cos(angle) ** 2 / 1.1)
        change = np.column_stack([speed, push - 0.05 * turn * np.cos(angle) / 1.1, spin, turn])
        state = state + 0.02 * change * is_up[:, None]
        is_up &= (abs(state[:, 0]) < 2.4) & (abs(state[:, 2]) < np.radians(12))
        lengths += is_up
    return lengths


def optimise():
    rng = np.random.default_rng(CONFIG["seed"])
    policy, timesteps, started = np.zeros(4), 0, time.monotonic()
    for generation in range(1, CONFIG["generations"] + 1):
        noise = rng.standard_normal((CONFIG["pairs"], 4))
        noise = np.concatenate([noise, -noise])
        lengths = episode_lengths(policy + CONFIG["sigma"] * noise, rng)
        advantages = (lengths - lengths.mean()) / (lengths.std() + 1e-8)
        policy += CONFIG["lr"] / CONFIG["sigma"] * advantages @ noise / len(noise)
        timesteps += lengths.sum()

        tabular.record_tabular("Generation", generation)
        tabular.record_tabular("EpLenMean", lengths.mean())
        tabular.record_tabular("EvalEpLenMean", episode_lengths(np.tile(policy, (10, 1)), rng).mean())
        tabular.record_tabular("Norm", np.linalg.norm(policy))
        tabular.record_tabular("TimestepsSoFar", timesteps)
        tabular.record_tabular("TimeElapsed", time.monotonic() - started)
        tabular.dump_tabular()
    tabular.info("Final policy: ", policy.round(3))


def main():
    tabular.start(FOLDER, store=f"{FOLDER}/results.db", config=CONFIG, if_exists="replace")
    try:
        optimise()
    finally:
        tabular.stop()
    with Store(FOLDER) as store:
        print(store.progress("cartpole")[["step", "EpLenMean", "EvalEpLenMean"]].to_string(index=False))


if __name__ == "__main__":
    main()
