"""DQN (Mnih et al., 2015), with double Q-learning (van Hasselt et al., 2016) and dueling heads (Wang et al., 2016)."""

from dataclasses import dataclass
from functools import cached_property

import chex
import jax

from border_jax.agents.critic import at_most_possible, td_target
from border_jax.agents.q_learning import QLearning
from border_jax.agents.settings import USUAL_GAMMA
from border_jax.agents.situation import Defaults, Situation
from border_jax.agents.unseen_states import made_up_states
from border_jax.agents.usual_defaults import hastened, takes_counterfactuals, with_counterfactuals
from border_jax.agents.value import ValueState
from border_jax.config.base import NonNegative
from border_jax.config.target import Target
from border_jax.core.types import Array, Batch, Key, PyTree, Reduce, UpdateInfo
from border_jax.nn.board import LONGEST_SIDE
from border_jax.nn.modules import Outputs
from border_jax.nn.network import Network
from border_jax.nn.ordered import FEWEST_ORDERED, OrderedValues
from border_jax.spaces import DiscreteActions, Spec

_TAU, _MISTAKES_IN_A_GAME = 0.02, 0.15
_TEMPERATURE, _MAX_HOLD = 0.005, 128
_MADE_UP_SHARE = 0.25
_CELLS_FOR_A_STEP_AHEAD = 4
MOST_ACTIONS_TO_SEEK, _FEWEST_FEATURES_OF_A_CODE = 32, 16


def can_seek(spec: Spec) -> bool:
    """Return whether a table can hold which actions were tried in those spaces."""
    has_few = isinstance(spec.action, DiscreteActions) and spec.action.size <= MOST_ACTIONS_TO_SEEK
    return has_few and not (spec.observation.mask or spec.observation.has_image)


def _may_have_coded_states(situation: Situation) -> bool:
    """Many envs give a one-hot code as plain numbers, which only its values tell from other features."""
    n_features = sum(field.size for field in situation.spec.observation.fields)
    return situation.has_discrete_states or n_features >= _FEWEST_FEATURES_OF_A_CODE


@dataclass(frozen=True, kw_only=True)
class DQN(QLearning):
    """Deep Q-learning (Mnih et al., 2015), for discrete actions.

    With branches, each head is fitted to the mean of the heads' next values (Tavakoli et al., 2018).
    """

    honours_masks = True
    _layers = "mlp"
    _takes_any_horizon = True

    ordered_choices: bool = False
    imitate_unseen: NonNegative = 0.0
    seek_untried: bool = False

    def defaults(self, situation: Situation) -> Defaults:
        chosen = super().defaults(situation)
        if self.finds_horizon(situation):
            # Huber's loss would discount a rare large reward, which has to count in full.
            chosen |= {"agent.critic_loss": "mse", "agent.batch_size": 120}
            # The target moves once for each optimization step, however many updates that has.
            chosen["agent.tau"] = round(1 - (1 - _TAU) ** self.n_updates_per_opt, 4)
            chosen["agent.final_step"] = hastened(chosen.get("agent.final_step", self.final_step), self, situation)
            chosen |= {} if situation.has_dataset else {"replay.recency": 1}
            if "eps_final" not in self._written:
                chosen["agent.temperature"] = _TEMPERATURE
            if chosen.get("agent.max_hold", 1) != 1:
                chosen["agent.max_hold"] = _MAX_HOLD
            if takes_counterfactuals(self, situation):
                chosen |= with_counterfactuals(self) | {"agent.cql_alpha": 0.0}
            elif situation.offline and not situation.has_discrete_states:
                chosen["agent.imitate_unseen"] = 1.0
            if _may_have_coded_states(situation) and not (situation.has_dataset or situation.is_live):
                chosen["agent.seek_untried"] = can_seek(situation.spec) and not situation.spec.team
            if not situation.parent:
                has_many = max(situation.spec.discrete.counts) >= FEWEST_ORDERED
                chosen |= {"agent.dueling": True, "agent.ordered_choices": has_many}
        elif situation.is_game and situation.spec.observation.has_image:
            chosen |= self._for_a_board(situation)
        return chosen

    def _for_a_board(self, situation: Situation) -> Defaults:
        """A board has long games, whose one reward has far to travel, and its updates are expensive."""
        chosen: Defaults = {"replay.n_step": 2, "trainer.opt_interval": 4, "agent.tau": _TAU}
        chosen |= {"agent.critic_loss": "mse", "agent.average_over": 0.1}
        chosen["agent.eps_final"] = _MISTAKES_IN_A_GAME  # Only those show what a missed threat costs.
        images = [field.sides for field in situation.spec.observation.fields if field.image]
        height, width = images[0]
        if self.gamma == "auto":
            # Far from the end, a result is mostly luck, and would drown the moves that win or lose at once.
            chosen["agent.gamma"] = round(min(1 - _CELLS_FOR_A_STEP_AHEAD / (height * width), USUAL_GAMMA), 2)
        if situation.parent:
            return chosen
        if self.network is None and max(map(max, images)) <= LONGEST_SIDE:
            encoder = Target("border_jax.nn.board:Board", {"by_column": situation.spec.action.size == width})
            chosen |= {"agent.encoder": encoder, "agent.hidden": (64,)}
        return chosen | {"agent.dueling": True}

    @cached_property
    def critic(self) -> Network:
        if self.ordered_choices:
            return self.make_network(OrderedValues(self.make_torso(), self.choices.digits, self.dueling))
        return self.make_network(Outputs(self.make_torso(), self.choices.size, self.dueling))

    def update(
        self, state: ValueState, batch: Batch, key: Key, step: Array, reduce: Reduce
    ) -> tuple[ValueState, UpdateInfo]:
        choices = self.choices
        next_heads = self.head.at_next_obs(self.critic(state.target, batch.next_obs), batch).logits
        if self.munchausen:
            batch = self.with_bonus(batch, self.critic(state.target, batch.obs))
            next_value = self.munchausen.soft_value(next_heads)
        elif self.double_dqn:
            best = self.head.at_next_obs(self.action_values(state.critic.params, batch.next_obs), batch).mode()
            next_value = choices.taken(next_heads, best)
        else:
            next_value = next_heads.max(-1)
        next_value = next_value.mean(-1)
        target = td_target(batch, next_value if self.munchausen else at_most_possible(batch, next_value))

        def loss_fn(params: PyTree) -> tuple[Array, Array]:
            values = self.critic(params, batch.obs, key=key)
            value = choices.taken(choices.heads(values), batch.action).T
            chex.assert_equal_shape([value[0], target, batch.reward])
            loss = self.td_loss(target - value, batch)
            loss += self._imitation_where_unseen(params, batch, key) if self.imitate_unseen else 0
            return loss + self.conservative_penalty(values, batch) if self.conservative else loss, value

        critic, loss, value = self.critic.step(state.critic, loss_fn, reduce)
        info = UpdateInfo({"loss_critic": loss, "q_value": value.mean()}, target - value.mean(0))
        return self.with_target(critic, state.target, step), info

    def _imitation_where_unseen(self, params: PyTree, batch: Batch, key: Key) -> Array:
        """Beyond a log, values are only extrapolated: a queue that never overflowed suggests admitting everyone.

        As in SPIBB (Laroche et al., 2019), the policy falls back on the log's there, if anything follows the step.
        """
        count = max(1, int(_MADE_UP_SHARE * len(batch.reward)))
        obs, is_unseen = made_up_states(batch.obs, count, jax.random.fold_in(key, 1))
        batch = jax.tree.map(lambda rows: rows[:count], batch)
        log_prob = self.head.at_obs(self.critic(params, obs), batch).log_prob(batch.action)
        return -self.imitate_unseen * ((is_unseen & (batch.discount > 0)) * log_prob).mean()
