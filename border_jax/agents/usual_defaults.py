"""The defaults that agents share. Each agent adds its own in `defaults`."""

from typing import Any

from border_jax.agents.settings import USUAL_GAMMA, USUAL_N_STEP
from border_jax.agents.situation import Defaults, Situation
from border_jax.config import TrainerConfig

_MAX_HOLD, _AVERAGED_SHARE = 32, 0.1
_SHORTEST_PHASE = 200
_TAU_IN_A_LOG = 0.05
_GAMES_FOR_A_SCORE, _HIDDEN_FOR_GAMES = 60, (120, 120)
_PASSES_TO_FADE, _MOST_DECAY = 100, 0.5


def usual_defaults(agent: Any, situation: Situation) -> Defaults:
    """Return the settings that suit any agent in that run, by dotted key."""
    smooth = not situation.has_discrete_states
    # Later rewards tell of the policy that acted. That of a log, or one with another goal, is far from ours.
    may_take_several = smooth and not (situation.has_dataset or situation.relabels_goals)
    chosen: Defaults
    if agent.finds_horizon(situation):
        chosen = {"replay.n_step": "auto" if may_take_several else 1, **_with_its_own_horizon(situation)}
    else:
        chosen = {"replay.n_step": USUAL_N_STEP if agent.has_critic and may_take_several else 1}
        chosen |= {"agent.gamma": USUAL_GAMMA} if agent.gamma == "auto" else {}
    # A robust spread makes a rare cue fainter, and a memory then takes longer to pick it up.
    if agent.normalize_obs == "auto" and not (situation.parent or agent.memory):
        chosen["agent.robust_scaling"] = True
    if agent.max_hold == "auto":
        # Where all is discrete, an action that is held is a plain mistake, not a small change. With several agents,
        # consecutive steps are those of different ones, who must not all take the same random action.
        chosen["agent.max_hold"] = _MAX_HOLD if smooth and not (situation.parent or situation.spec.several) else 1
    if situation.is_game:
        # The moves of earlier policies say little about ours, and one game says little about a policy.
        chosen |= {"replay.n_step": 1, "trainer.eval_episodes": _GAMES_FOR_A_SCORE}
        chosen |= {} if situation.parent else {"agent.hidden": _HIDDEN_FOR_GAMES}
    if updates_per_step(agent, situation) > 1:
        chosen["trainer.warmup_period"] = hastened(TrainerConfig.warmup_period, agent, situation)
        chosen["trainer.eval_interval"] = hastened(TrainerConfig.eval_interval or 0, agent, situation)
    return chosen | (agent.memory.defaults(situation) if agent.memory else {})


def _with_its_own_horizon(situation: Situation) -> Defaults:
    chosen: Defaults = {"agent.average_over": _AVERAGED_SHARE}
    if situation.is_live and situation.spec.limits:
        # The prices follow the latest policy, and with no env, nothing can set them anew for an older average.
        chosen["agent.average_over"] = _AVERAGED_SHARE / 5
    if situation.has_dataset:
        # A log cannot correct a wrong value by trying it out, and a long horizon adds such errors up.
        chosen["agent.max_gamma"] = USUAL_GAMMA
    if not situation.parent:
        chosen["agent.activation"] = "silu"  # A smooth network learns less of the noise by heart.
    return chosen


def takes_counterfactuals(agent: Any, situation: Situation) -> bool:
    """Return whether a model of single steps can tell that agent what another action would have done in its log."""
    if "counterfactuals" in agent._written:
        return bool(agent.counterfactuals)
    suits_a_model = situation.offline and not situation.has_discrete_states
    return suits_a_model and agent.finds_horizon(situation) and situation.log_explores()


def with_counterfactuals(agent: Any) -> Defaults:
    """Every action's value is then learned wherever the policy goes, so a long horizon is as safe as in an env."""
    return {"agent.counterfactuals": True, "agent.max_gamma": type(agent).max_gamma, "agent.tau": _TAU_IN_A_LOG}


def updates_per_step(agent: Any, situation: Situation) -> float:
    """Return the gradient updates for each env step, in a run whose other defaults follow from that, and else 1."""
    follows = agent.finds_horizon(situation) and not situation.offline
    return max(1, agent.n_updates_per_opt / situation.opt_interval) if follows else 1


def hastened(env_steps: int, agent: Any, situation: Situation) -> int:
    """Return the length of a phase that usually takes so many steps. Many updates for each say that steps are dear."""
    return max(_SHORTEST_PHASE, round(env_steps / updates_per_step(agent, situation)))


def decay_for_imitation(agent: Any, situation: Situation) -> Defaults:
    """An actor that imitates few rows learns them by heart, so its weights fade (Wang and Aitchison, 2024)."""
    if not (situation.n_rows and agent.optimizer is None and isinstance(agent.learning_rate, float)):
        return {}
    decay = agent.batch_size / (agent.learning_rate * _PASSES_TO_FADE * situation.n_rows)
    return {"agent.weight_decay": float(f"{min(decay, _MOST_DECAY):.2g}")}
