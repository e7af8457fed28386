"""What a few random episodes show of an env with several agents: whether it is a game, and where its masks are."""

from collections import Counter
from contextlib import closing, suppress
from itertools import count

import numpy as np

from border_jax.config import EnvConfig
from border_jax.envs import global_generators
from border_jax.envs.make import make_pettingzoo_env
from border_jax.envs.step_count import OutOfSteps, StepCount
from border_jax.errors import EnvError
from border_jax.spaces import ActionSpec
from border_jax.teams.moves import MASK_KEY, moves_of
from border_jax.teams.opponents import at_random

_DECIDED_EPISODES, _MOST_STEPS, _ROUNDING = 4, 1_000, 1e-6


def surveyed(config: EnvConfig, steps: StepCount) -> EnvConfig:
    """Return the config with a value for `zero_sum`, and with the mask of the infos if those have one."""
    rng, is_zero_sum, n_decided, has_mask = np.random.default_rng(0), True, 0, False
    with global_generators.preserved(), closing(make_pettingzoo_env(config.with_secrets())) as env:
        n_agents, last_step = len(getattr(env, "possible_agents", ())), steps.taken + _MOST_STEPS
        spaces = {agent: ActionSpec.of(env.action_space(agent)) for agent in getattr(env, "possible_agents", ())}
        is_open = config.zero_sum == "auto" and n_agents > 1 and len(config.learners or spaces) == n_agents
        for seed in count() if spaces else ():
            returns, moves, action = Counter[str](), moves_of(env, seed, config), None
            try:
                with suppress(OutOfSteps):
                    while steps.taken < last_step:
                        move = moves.send(action)
                        returns[move.agent] += move.reward  # type: ignore[assignment]
                        has_mask |= MASK_KEY in move.info
                        action = None if move.is_last else at_random(move, spaces[move.agent], rng)
                        steps.add(not move.is_last)
                        if not is_open:
                            break
                has_ended = False
            except StopIteration:
                has_ended = True
            except Exception as error:
                raise EnvError(f"{config.name} failed in an episode of random actions: {error!r}") from error
            values = np.array(list(returns.values()), float)
            # An episode that was cut short may have paid one agent, and not yet another.
            if values.any() and (has_ended or not n_decided):
                tolerance = _ROUNDING if has_ended else 0.1
                is_zero_sum, n_decided = abs(values.sum()) <= tolerance * np.abs(values).sum(), n_decided + 1
            if not (has_ended and is_zero_sum and returns) or n_decided == _DECIDED_EPISODES:
                break
        # Where random play decides nothing, as in chess, two agents that take turns are taken for a game.
        is_zero_sum = bool(is_zero_sum) if n_decided else n_agents == 2 and hasattr(env, "agent_iter")
    found = {"zero_sum": is_open and is_zero_sum} if config.zero_sum == "auto" else {}
    names_a_mask = config.action_mask or "action_mask" in config.written()
    return config.with_defaults(
        **found, **({"action_mask": f"info.{MASK_KEY}"} if has_mask and not names_a_mask else {})
    )
