"""What a kind of environment is: a batch of envs, either on the host or in JAX.

Both speak in the env's own observations and actions. Collecting, evaluating and resuming are built on them alone.
The argument `lanes` holds env indices: it says which envs of the batch a call is for.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from gymnasium.spaces import Space

from border_jax.config import EnvConfig
from border_jax.core.types import Array, Key, Observation, PyTree
from border_jax.spaces import Masked
from border_jax.spaces.team import Team

# Where `may_idle` is set, this key of each step's info says whether the env took part. If it did not, its action was
# ignored, and nothing is stored or counted. Its observation is used only if its episode has had no step yet.
ACTIVE_KEY = "active"


class HostEnvs(ABC):
    """The base of a simulator that steps many envs on the host.

    An episode must follow from its seed and actions, for a resume to be exact.

    Args:
        config: The run's `env` section.
        size: How many envs to make.
    """

    on_host: ClassVar[bool] = True
    lockstep: ClassVar[bool] = False  # Whether a step moves all of its envs, also those that were not asked for.
    observation_space: Space[Any]  # The spaces are those of one env.
    action_space: Space[Any]
    max_episode_steps: int | None = None  # This is its own limit, if it knows that.
    # Envs that cannot take a seed for each episode set this.
    autoreset: Literal["same step", "next step"] | None = None
    may_idle: bool = False  # Whether an env may sit a step out.
    info_keys: frozenset[str] = frozenset()  # The run reads these. They are set after it is made.
    team: Team | None = None  # The learners, if each step is the decision of one of several agents.

    @abstractmethod
    def __init__(self, config: EnvConfig, size: int) -> None: ...

    @abstractmethod
    def reset(self, lanes: Sequence[int], seeds: Sequence[int]) -> Iterable[Observation]:
        """Start an episode in some of the envs, and return the first observation of each.

        Args:
            lanes: The indices of the envs, from 0.
            seeds: A seed for each of them.
        """

    @abstractmethod
    def step(self, lanes: Sequence[int], actions: Sequence[Any]) -> Iterable[tuple[Any, ...]]:
        """Step some of the envs, and return Gymnasium's five values for each.

        Args:
            lanes: The indices of the envs, from 0. The others are reset before they are used again.
            actions: An action for each of them.
        """

    def cost_of_step(self, env_indices: Sequence[int]) -> int:
        """How many envs would move if those envs were stepped now."""
        return len(env_indices)

    def restart(self, lanes: Sequence[int], seeds: Sequence[int]) -> Iterable[Observation]:
        """Reset envs that have just ended, and return their observations.

        With `autoreset` on the next step, it is not called.

        Args:
            lanes: The indices of the envs, from 0.
            seeds: A seed for each of them.
        """
        return self.reset(lanes, seeds)

    def attribute(self, name: str) -> Any:
        """Return an attribute of one of the envs, or None.

        Args:
            name: Its name, such as `compute_reward`.
        """
        return None

    def drifting_wrapper(self) -> str | None:
        """The name of one that rescales observations or rewards by statistics of its own."""
        return None

    def close(self) -> None:  # noqa: B027
        """Free whatever the envs hold."""
        pass


class JaxEnvs(ABC):
    """The base of a simulator that steps many envs as pure functions.

    Keys, actions and results have a leading axis of envs.

    Args:
        config: The run's `env` section.
    """

    on_host: ClassVar[bool] = False
    observation_space: Space[Any]  # The spaces are those of one env.
    action_space: Space[Any]
    max_episode_steps: int | None = None
    may_idle: bool = False  # Whether an env may sit a step out.
    repeats: bool = True  # It says whether the same state and actions give the same bits.
    info_keys: frozenset[str] = frozenset()  # The run reads these. They are set after it is made.

    @abstractmethod
    def __init__(self, config: EnvConfig) -> None: ...

    @abstractmethod
    def reset(self, keys: Key) -> tuple[PyTree, Observation]:
        """Return the first state and observations.

        Args:
            keys: A random key for each env.
        """

    @abstractmethod
    def step(self, keys: Key, state: Any, actions: Array) -> tuple[Any, ...]:
        """Return the next state, and then Gymnasium's five values. It does not reset.

        Args:
            keys: A random key for each env.
            state: What `reset` or the last step returned.
            actions: An action for each env.
        """

    def attribute(self, name: str) -> Any:
        """Return an attribute of one of the envs, such as its `compute_reward`, or None."""
        return None

    def take(self, state: PyTree, lanes: Array) -> PyTree:
        """Return the state of some of the envs. Override this and `select` if all envs share an array.

        Args:
            state: The state of all envs.
            lanes: The indices of the envs, from 0.
        """
        return jax.tree.map(lambda leaf: leaf[lanes], state)

    def select(self, chosen: Array, state: PyTree, other: PyTree) -> PyTree:
        """Return a state that is put together from two.

        Args:
            chosen: A boolean for each env.
            state: The state for the chosen envs.
            other: The state for the rest.
        """
        return select_envs(chosen, state, other)


@runtime_checkable
class JaxEnv(Protocol):
    """One environment as pure functions. The trainer batches it, resets it and applies the time limit.

    An attribute `max_episode_steps` is optional.
    """

    observation_space: Space[Any]
    action_space: Space[Any]

    def reset(self, key: Key) -> tuple[PyTree, Observation]:
        """Return the first state and observation.

        Args:
            key: A random key.
        """

    def step(
        self, key: Key, state: Any, action: Array
    ) -> tuple[PyTree, Observation, Array, Any, Any, Mapping[str, Any]]:
        """Return the next state, and then Gymnasium's five values. It does not reset.

        Args:
            key: A random key.
            state: What `reset` or the last step returned.
            action: An action on the action space's own scale.
        """


def used_parts(obs: Any, config: EnvConfig) -> Any:
    """What `obs_keys` leaves out may be large, or no array at all."""
    if isinstance(obs, Masked):
        return obs._replace(observation=used_parts(obs.observation, config))
    if not (config.obs_keys and isinstance(obs, Mapping)):
        return obs
    where, mask_key = config.mask_source
    return {key: obs[key] for key in obs if key in config.obs_keys or (where == "obs" and key == mask_key)}


def select_envs(chosen: Array, new: PyTree, old: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: jnp.where(chosen.reshape(-1, *[1] * (a.ndim - 1)), a, b), new, old)
