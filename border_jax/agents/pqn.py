"""PQN (Gallici et al., 2025): Q-learning from the latest steps of many envs, with no target network."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp

from border_jax.agents.choices import Branches, Choices
from border_jax.agents.critic import td_target
from border_jax.agents.situation import Defaults, Situation
from border_jax.agents.value import GreedyAgent, ValueState
from border_jax.config.base import Count, Fraction, Positive
from border_jax.core.types import Array, Batch, Key, PyTree, Reduce, UpdateInfo
from border_jax.core.windows import Latest, View
from border_jax.nn.modules import Outputs
from border_jax.nn.network import Model, Network
from border_jax.spaces.discrete import DISCRETE_KINDS

_ENVS = 16
_BETWEEN_EVALUATIONS = 5_000  # These are env steps. With many envs there are more.
_RETIRED = {"tau": 0.01, "double_dqn": True, "soft_update_interval": 1}  # Configs of 0.3 hold these unused values.


@dataclass(frozen=True, kw_only=True)
class PQN(GreedyAgent):
    """Q-learning from the latest steps of many envs, with no target network (Gallici et al., 2025).

    An optimization step is `n_epochs` over the last `rollout` steps of each env, in minibatches of `batch_size`.
    """

    actions = DISCRETE_KINDS
    honours_masks = True
    learns_from_latest = True
    _starts_as: ClassVar = {"critic": "actor"}
    _layers = "mlp"

    batch_size: Count = 120
    critic_loss: Literal["mse", "huber"] = "mse"
    max_grad_norm: Positive | None = 10.0
    branches: Branches = "auto"
    rollout: Count = 32
    n_epochs: Count = 2
    q_lambda: Fraction = 0.65

    @classmethod
    def _without_retired(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in values.items() if cls._has_key(key) or _RETIRED.get(key, ...) != value}

    @property
    def default_num_envs(self) -> int:
        return _ENVS

    @cached_property
    def choices(self) -> Choices:
        return Choices.of(self.spec.discrete, self.branches)

    @cached_property
    def critic(self) -> Network:
        return self.make_network(Outputs(self.make_torso(), self.choices.size, self.dueling))

    def defaults(self, situation: Situation) -> Defaults:
        num_envs = situation.num_envs
        steps = num_envs * self.rollout
        sizes = dict.fromkeys(("replay.capacity", "trainer.warmup_period", "trainer.opt_interval"), steps)
        interval = max(_BETWEEN_EVALUATIONS // steps, num_envs // 2, 1)
        return (
            super().defaults(situation)
            | sizes
            | {
                "replay.n_step": 1,
                "trainer.eval_interval": interval,
                "trainer.record_interval": -(-interval // 5),
            }
        )

    def replay_view(self, n_step: int) -> View:
        return Latest(self.fixed_gamma, self.rollout)

    def init(self, key: Key) -> ValueState:
        return ValueState(self.critic.init(key), None)

    def returns(self, params: PyTree, batch: Batch) -> Array:
        """Peng's Q(lambda), `[env, step]`. A trace ends with its episode, and with the rollout."""
        rows = _rows(batch)
        best = self.head.at_next_obs(self.critic(params, rows.next_obs), rows).logits.max(-1)

        def backwards(later: Array, step: tuple[Batch, Array]) -> tuple[Array, Array]:
            own, best = step
            later = td_target(own, jnp.where(own.extras["continues"], best + self.q_lambda * (later - best), best))
            return later, later

        steps = (batch._replace(obs=None, next_obs=None), best.mean(-1).reshape(batch.reward.shape))
        by_time = jax.tree.map(lambda x: x.swapaxes(0, 1), steps)
        return jax.lax.scan(backwards, jnp.zeros_like(batch.reward[:, 0]), by_time, reverse=True)[1].T

    def update(
        self, state: ValueState, batch: Batch, key: Key, step: Array, reduce: Reduce
    ) -> tuple[ValueState, UpdateInfo]:
        targets, rows = self.returns(state.critic.params, batch).ravel(), _rows(batch)._replace(next_obs=None)
        n_minibatches = -(-len(targets) // self.batch_size)  # Each device has so many.
        used = len(targets) // n_minibatches * n_minibatches
        order_key, dropout_key = jax.random.split(key)
        orders = jax.vmap(lambda key: jax.random.permutation(key, len(targets)))(
            jax.random.split(order_key, self.n_epochs)
        )
        minibatches = orders[:, :used].reshape(self.n_epochs * n_minibatches, -1)

        def fit(critic: Model, minibatch: tuple[Array, Key]) -> tuple[Model, Any]:
            own, target = jax.tree.map(lambda x: x[minibatch[0]], (rows, targets))

            def loss_fn(params: PyTree) -> tuple[Array, Array]:
                heads = self.choices.heads(self.critic(params, own.obs, key=minibatch[1]))
                value = self.choices.taken(heads, own.action).T
                return self.td_loss(target - value, own), value.mean()

            critic, loss, value = self.critic.step(critic, loss_fn, reduce)
            return critic, (loss, value)

        critic, (loss, value) = jax.lax.scan(
            fit, state.critic, (minibatches, jax.random.split(dropout_key, len(minibatches)))
        )
        return ValueState(critic, None), UpdateInfo({"loss_critic": loss.mean(), "q_value": value.mean()})


def _rows(batch: Batch) -> Batch:
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), batch)
