"""The steady rate of Stable-Baselines3 or SBX on a border-jax workload.

Both fix DQN's loss to Huber's and SAC's to the squared error, with ReLU and Adam by default; the workloads
follow them. SB3's DQN always clips gradients and SBX's cannot.
"""

import time

import gymnasium
import torch
from baselines import build_model, describe_device
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

TIMED_SECONDS = 8
OPT_STEPS_PER_CHUNK = 16


def make_env(section: dict) -> gymnasium.Env:
    if "atari" not in section:
        return gymnasium.make("gymnasium_robotics:" * section["id"].startswith("Fetch") + section["id"])
    # Gymnasium's wrappers in place of SB3's, so that a step costs both sides the same.
    env = AtariPreprocessing(gymnasium.make(section["id"], frameskip=1), frame_skip=4)
    return FrameStackObservation(env, section["frame_stack"])


def translate(library: str, config: dict) -> dict:
    """The workload's settings under the peers' names."""
    agent, trainer = config["agent"], config["trainer"]
    num_envs, opt_interval = config["env"]["num_envs"], trainer["opt_interval"]
    block = trainer.get("steps_per_block", 1)
    is_atari = "atari" in config["env"]
    settings = {
        "policy": "CnnPolicy" if is_atari else "MlpPolicy",
        # SB3 counts the first dense layer as part of the Nature CNN.
        "policy_kwargs": {"features_extractor_kwargs": {"features_dim": agent["hidden"][0]}, "net_arch": []}
        if is_atari
        else {"net_arch": agent["hidden"]},
        "seed": config["seed"],
        "buffer_size": config["replay"]["capacity"],
        "learning_starts": trainer["warmup_period"],
        # The peers count vector steps, where opt_interval counts transitions.
        "train_freq": block * max(opt_interval // num_envs, 1),
        "gradient_steps": block * max(num_envs // opt_interval, 1),
        **{key: agent[key] for key in ("learning_rate", "batch_size", "gamma", "tau")},
    }
    if hindsight := config["replay"].get("hindsight"):
        goals = {"goal_selection_strategy": hindsight["strategy"], "n_sampled_goal": hindsight["n_goals"]}
        settings |= {
            "policy": "MultiInputPolicy",
            "replay_buffer_class": HerReplayBuffer,
            "replay_buffer_kwargs": goals,
        }
    if agent["name"] == "sac":
        settings["policy_kwargs"]["n_critics"] = agent["n_critics"]
        return settings
    settings["target_update_interval"] = agent["soft_update_interval"] * opt_interval
    settings["exploration_initial_eps"] = agent["eps_start"]
    settings["exploration_final_eps"] = agent["eps_final"]
    if library == "SB3":
        settings["max_grad_norm"] = agent["max_grad_norm"]
    return settings


def learn_chunk(model, trainer: dict) -> None:
    """Train a little further, and write logs at the workload's interval instead of every fourth episode."""
    records_before = model._n_updates // trainer["record_interval"]
    model.learn(OPT_STEPS_PER_CHUNK * trainer["opt_interval"], log_interval=None, reset_num_timesteps=False)
    if model._n_updates // trainer["record_interval"] > records_before:
        model.dump_logs()


def measure_rate(model, trainer: dict, seconds: float) -> float:
    # Both libraries fetch the loss after every update, so no queued work escapes the clock.
    updates_before, start = model._n_updates, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        learn_chunk(model, trainer)
    return (model._n_updates - updates_before) / elapsed


def prepare(library: str, config: dict):
    """Returns a function that measures for about that many seconds."""
    trainer = config["trainer"]
    env = make_vec_env(lambda: make_env(config["env"]), n_envs=config["env"]["num_envs"])
    env = VecNormalize(env, norm_reward=False) if config["agent"].get("normalize_obs") else env
    model = build_model(library, config["agent"]["name"], env=env, **translate(library, config))
    # Past the warm-up and every compilation, of which the first target update is the last.
    while model._n_updates <= max(OPT_STEPS_PER_CHUNK, config["agent"].get("soft_update_interval", 0)):
        learn_chunk(model, trainer)
    # Small networks run faster on one thread and large ones on all, so torch gets the better of the two.
    choices = {1, torch.get_num_threads()}

    def measure(seconds: float) -> dict:
        rates = {}
        for threads in choices:
            torch.set_num_threads(threads)
            rates[threads] = measure_rate(model, trainer, seconds / len(choices))
        torch.set_num_threads(max(rates, key=rates.get))
        return {"opt_steps_per_sec": max(rates.values()), "device": describe_device(library, model)}

    return measure


def main(library: str, config: dict) -> dict:
    return prepare(library, config)(TIMED_SECONDS)
