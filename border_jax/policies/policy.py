"""A trained policy, as users call it."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym

from border_jax.config import EnvConfig
from border_jax.config.trainer import LONGEST_EPISODE
from border_jax.envs.make import make_jax_env, make_pettingzoo_env
from border_jax.envs.single import make_single_env
from border_jax.errors import ConfigError, import_extra
from border_jax.learner.learner import Learner
from border_jax.learner.state import PolicyState
from border_jax.policies.calling import CallablePolicy
from border_jax.policies.export.numpy_file import export_policy
from border_jax.utils.files import refuse_other_format, refuse_overwriting

_LARGEST_BATCH = 4_096


class Policy(CallablePolicy):
    """A trained policy. Call it on raw observations, export it, or make the env that it was scored on.

    Get one from `load_policy` or `Trainer.policy`.

    Attributes:
        opt_steps: The optimization steps that it has had.
        dataset_info: The config of the dataset that it learned from, and that dataset's fingerprint.
        episode_cutoff: The most steps of an episode that is played to score it.
    """

    def __init__(
        self,
        learner: Learner,
        state: PolicyState,
        env: Callable[[], EnvConfig | None],
        opt_steps: int,
        dataset_info: Mapping[str, Any] | None = None,
        episode_cutoff: int = LONGEST_EPISODE,
    ) -> None:
        super().__init__(learner, state, opt_steps)
        self.dataset_info, self.episode_cutoff = dataset_info or {}, episode_cutoff
        self._env = env  # It is called only when an env is needed, since a stored one may be refused.

    @property
    def env_config(self) -> EnvConfig:
        """The config of the envs that evaluated it."""
        if (config := self._env()) is None:
            raise ConfigError("this run has no env, or one made from live Python objects; eval --dataset needs none")
        return config

    def export(self, path: str | os.PathLike[str], batch: int | None = None) -> None:
        """Write it as ONNX if the name ends in `.onnx`, or for NumPy alone if in `.npz`.

        Args:
            path: The file to write.
            batch: For ONNX, the one number of rows that it takes. All its shapes are then fixed, as compilers need.
        """
        refuse_other_format(path := Path(path), {".onnx": "ONNX", ".npz": "for NumPy alone"})
        refuse_overwriting(path, [self.dataset_info.get(key) for key in ("path", "file")])
        if batch is not None and not (path.suffix.lower() == ".onnx" and batch in range(1, _LARGEST_BATCH + 1)):
            raise ConfigError(
                f"should be 1 to {_LARGEST_BATCH:,}, and applies only to a file that ends in .onnx", "batch"
            )
        if path.suffix.lower() == ".onnx":
            import_extra("border_jax.policies.export.onnx.export", "onnx").export_onnx(self, path, batch)
        else:
            export_policy(self, path)

    def in_env(self, config: EnvConfig | None) -> "Policy":
        """The same policy, to be played in that env."""
        return Policy(self.learner, self.state, lambda: config, self.opt_steps, self.dataset_info, self.episode_cutoff)

    def make_env(self) -> gym.Env[Any, Any] | Any:
        """A new environment like those that evaluated this policy, with their wrappers."""
        config = self.env_config
        if config.backend == "pettingzoo":
            return make_pettingzoo_env(config.with_secrets())
        return make_jax_env(config.with_secrets()) if config.backend in ("jax", "gymnax") else make_single_env(config)
