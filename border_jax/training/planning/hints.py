"""What an unknown key of an experiment was meant to be, where spelling alone would mislead."""

from border_jax.agents.base import BUILT_IN, Agent
from border_jax.config import Config, EnvConfig, ReplayBufferConfig, TrainerConfig
from border_jax.config.target import import_object
from border_jax.errors import ConfigError

_SECTIONS: dict[str, type[Config]] = {
    "trainer": TrainerConfig,
    "replay": ReplayBufferConfig,
    "env": EnvConfig,
    "agent": Agent,
}
_NAMES_ELSEWHERE = {
    "total_timesteps": "trainer.max_env_steps",
    "learning_starts": "trainer.warmup_period",
    "train_freq": "trainer.opt_interval",
    "eval_freq": "trainer.eval_interval",
    "gradient_steps": "agent.n_updates_per_opt",
    "lr": "agent.learning_rate",
    "discount": "agent.gamma",
    "net_arch": "agent.hidden",
    "buffer_size": "replay.capacity",
    "n_envs": "env.num_envs",
}


def with_likeliest_key(error: ConfigError) -> ConfigError:
    """Recognizes a right key under the wrong heading, another library's name, and another agent's setting."""
    if not error.problem.startswith("unknown key") or error.key.count(".") > 1:
        return error
    heading, _, name = error.key.rpartition(".")
    elsewhere = (f"{section}.{name}" for section, kind in _SECTIONS.items() if kind._has_key(name))
    if meant := next(elsewhere, _NAMES_ELSEWHERE.get(name)):
        return ConfigError(f"unknown key; did you mean {meant!r}?", error.key)
    if owners := [agent for agent, path in BUILT_IN.items() if import_object(path)._has_key(name)]:
        where = "of this agent" if heading == "agent" else "here"
        return ConfigError(f"unknown key {where}; it is a setting under `agent` for {', '.join(owners)}", error.key)
    return error
