"""Train Stable-Baselines3 or SBX with RL Baselines3 Zoo's settings until an evaluation is good enough."""

from baselines import build_model, describe_device
from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold
from stable_baselines3.common.env_util import make_vec_env

ZOO_SETTINGS = {
    "dqn_cartpole": {
        "algorithm": "dqn",
        "env": "CartPole-v1",
        "policy_kwargs": {"net_arch": [256, 256]},
        "learning_rate": 2.3e-3,
        "batch_size": 64,
        "buffer_size": 100_000,
        "learning_starts": 1_000,
        "train_freq": 256,
        "gradient_steps": 128,
        "target_update_interval": 10,
        "exploration_fraction": 0.16,
        "exploration_final_eps": 0.04,
    },
    "sac_pendulum": {"algorithm": "sac", "env": "Pendulum-v1", "learning_rate": 1e-3},
}


def main(
    library: str,
    preset: str,
    seed: int,
    eval_threshold: float,
    eval_interval: int,
    eval_episodes: int,
    max_env_steps: int,
) -> dict:
    settings = ZOO_SETTINGS[preset]
    model = build_model(library, policy="MlpPolicy", seed=seed, **settings)
    evaluation = EvalCallback(
        # An env per episode is their fastest way to evaluate. None shares the training env's seed.
        make_vec_env(settings["env"], n_envs=eval_episodes, seed=(seed + 1) * eval_episodes),
        callback_on_new_best=StopTrainingOnRewardThreshold(eval_threshold),
        n_eval_episodes=eval_episodes,
        eval_freq=eval_interval,
        best_model_save_path="best",
    )
    model.learn(max_env_steps, callback=evaluation)
    return {
        "eval_reward": float(evaluation.last_mean_reward),
        "env_steps": model.num_timesteps,
        "device": describe_device(library, model),
    }
