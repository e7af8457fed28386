"""Train Stable-Baselines3's DQN or SAC with its defaults and VecNormalize, until an evaluation reaches the goal."""

import gymnasium as gym
from baselines import build_model
from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize


def main(env: str, seed: int, goal: float, eval_interval: int, eval_episodes: int, max_env_steps: int) -> dict:
    def normalized(count: int, seed: int, training: bool) -> VecNormalize:
        envs = make_vec_env(lambda: gym.make(env), count, seed)
        quantities = isinstance(envs.observation_space, gym.spaces.Box)
        return VecNormalize(envs, training, norm_obs=quantities, norm_reward=training)

    envs = normalized(1, seed, training=True)
    algorithm = "sac" if isinstance(envs.action_space, gym.spaces.Box) else "dqn"
    model = build_model("SB3", algorithm, "MlpPolicy", envs, seed=seed)
    evaluation = EvalCallback(
        # An env per episode is their fastest way to evaluate. None shares the training env's seed.
        normalized(eval_episodes, (seed + 1) * eval_episodes, training=False),
        callback_on_new_best=StopTrainingOnRewardThreshold(goal),
        n_eval_episodes=eval_episodes,
        eval_freq=eval_interval,
        best_model_save_path="best",
    )
    model.learn(max_env_steps, callback=evaluation)
    return {"best_eval_reward": float(evaluation.best_mean_reward), "env_steps": model.num_timesteps}
