"""`Live`: decisions in the user's own loop, which a learner improves meanwhile."""

import atexit
import logging
import os
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from numbers import Integral, Real
from typing import Any, Literal, Self

import jax
import numpy as np

from border_jax.datasets import live_log
from border_jax.errors import ConfigError, LogError, UnknownId
from border_jax.judging.live_comparison import Comparison
from border_jax.live import inputs, settings
from border_jax.live.deciding import Decider, Decision
from border_jax.live.inputs import Request
from border_jax.live.journal import Journal, create_log
from border_jax.live.learning import Learning
from border_jax.training.compilation_cache import caching_compilations
from border_jax.training.run_folder.lock import FolderLock

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_CHORES = 0.5


class Live:
    """Decides for a running system, and learns from the rewards that come back. There is no env, and nothing is reset.

    Every decision and reward is in the folder's log before its call returns. A process of its own learns from that
    log, with the agents and defaults of `train`. The methods may be called from many threads.

    Args:
        folder: Where the log and the run are kept. The same call continues it.
        observation_space: A Gymnasium space. It is not needed with `init_from`, or for a folder that exists.
        action_space: Likewise.
        init_from: A run whose spaces and best weights it starts from. For a table's, observations are rows by name.
        config: Settings by dotted key, such as `{"agent.n_updates_per_opt": 8}`.
        fallback: A rule or a policy, which decides the episodes that the learner does not. It is a function of one
            observation, and gets `action_mask=` where there is one.
        share: The learner's share of the episodes. `auto` starts at a tenth, and follows the evidence.
        reward_timeout: The seconds after which a decision with no reward is closed.
        default_reward: What it then gets. Without one, it teaches nothing.

    Raises:
        ConfigError: If an argument is refused, or another process has the folder.

    Example:
        >>> with bj.Live("runs/pump", observation_space=observations, action_space=actions, fallback=rule) as live:
        ...     decision = live.act(observation, episode="pump-7")
        ...     live.reward(decision.id, 3.5)
        ...     live.end("pump-7")
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        observation_space: Any = None,
        action_space: Any = None,
        *,
        init_from: str | os.PathLike[str] | None = None,
        config: Mapping[str, Any] | None = None,
        fallback: Any = None,
        share: Literal["auto"] | float = "auto",
        reward_timeout: float | None = None,
        default_reward: float | None = None,
    ) -> None:
        self._began, self.folder = time.time(), settings.checked_folder(folder)
        fixed_share = _fixed_share(share, fallback)
        self._timeout, self._default = _timeout_and_default(reward_timeout, default_reward)
        self._is_closed = threading.Event()
        with ExitStack() as stack, caching_compilations():
            lock = FolderLock(self.folder, folder, ".live")
            if is_old := live_log.is_live(self.folder):
                stack.enter_context(lock)
            given, self.spec = settings.settle(self.folder, observation_space, action_space, init_from, config)
            self._learning = stack.enter_context(closing(Learning(given, self.spec)))
            learner, self._limits = self._learning.learner, self._learning.config.limits
            self._decider = Decider(learner.actor, given.seeds[0], self._learning.random_steps, fallback)
            if not is_old:
                stack.enter_context(lock)
                if live_log.is_live(self.folder):
                    raise ConfigError(f"another process has just made {folder}; call again to continue it")
                create_log(self.folder, self.spec)
            self._journal = stack.enter_context(closing(Journal(self.folder, fixed_share, self._limits)))
            stack.callback(self._learning.close)  # It saves while the folder is still this process's.
            blank = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), learner.policy_shape())
            self._learning.start(meanwhile=lambda: self._decider.compile(jax.device_put(blank, self._learning.device)))
            self._observations = inputs.Observations(self.spec)
            chores = threading.Thread(target=self._do_chores, name="live chores", daemon=True)
            chores.start()
            stack.callback(chores.join)
            self._parts = stack.pop_all()
        atexit.register(self.close)

    def act(self, observation: Any, episode: str | int | None = None, action_mask: Any = None) -> Decision:
        """Decide what to do. This never waits for learning.

        Args:
            observation: What the system shows now. For a table's policy, it is a row by column name.
            episode: The name of the episode that this decision belongs to. Without one, the decision stands alone.
            action_mask: Which discrete actions are legal now, if not all are.

        Returns:
            The decision, with its `id`, `action` and `probability`.

        Raises:
            ConfigError: If the observation does not fit, or too many episodes or decisions are open.
            PolicyError: If the fallback raises, or gives an action that is not allowed.
            LogError: If the log cannot be written. Like the others, this leaves everything as it was.
        """
        return self.act_on_all([Request(observation, episode, action_mask)])[0]

    def act_on_all(self, requests: Sequence[Request]) -> list[Decision]:
        """Do as `act` does for each triple of its arguments. If one is refused, none is decided."""
        self._refuse_if_closed()
        read = self._observations.read
        checked = [(read(x, mask), None if name is None else inputs.episode_name(name)) for x, name, mask in requests]
        journal, decider, decisions = self._journal, self._decider, []
        with journal.transaction():
            for seen, name in checked:
                number, share, history = journal.next_decision(name)
                history = history or decider.begin(number, share)
                decision, history = decider.decide(self._learning.published, seen, history, number)
                journal.add_decision(decision, seen, name, share, history)
                decisions.append(decision)
        return decisions

    def reward(self, id: int, value: float, action: Any = None, costs: Mapping[str, float] | None = None) -> None:
        """Report what a decision earned, at any later time. The same call twice counts once.

        Args:
            id: That of the decision.
            value: Its reward.
            action: What was really done, if someone overrode the decision.
            costs: What it used up, by name. Each name in `constraints` is needed.

        Raises:
            ConfigError: If the id is unknown, the decision has another reward or has timed out, or a value is refused.
            LogError: If the log cannot be written.
        """
        self._refuse_if_closed()
        if not isinstance(id, Integral) or isinstance(id, bool):
            raise UnknownId(f"no decision has the id {id!r:.80}; an id is a whole number", "id")
        space, value, costs = self.spec.action, inputs.number(value, "value"), inputs.named_costs(costs, self._limits)
        done = None if action is None else inputs.done_action(action, space)
        with self._journal.transaction():
            mask = done is not None and self._journal.mask_of(int(id))
            if mask and not space.allows(np.frombuffer(mask, bool), space.from_env(space.stacked([done]))[0]):
                raise ConfigError("is one that the action_mask of this decision forbade", "action")
            self._journal.add_reward(int(id), value, None if done is None else live_log.as_json(done), costs)

    def end(self, episode: str | int, observation: Any = None, action_mask: Any = None) -> None:
        """End an episode. Its rewards may still come, and its name may then start another one.

        Args:
            episode: Its name.
            observation: The last one, if the episode is only cut off and life goes on. Without it, nothing follows.
            action_mask: The mask that goes with that observation.

        Raises:
            ConfigError: If the episode is unknown, or has ended in another way.
            LogError: If the log cannot be written.
        """
        self._refuse_if_closed()
        name = inputs.episode_name(episode)
        seen = None if observation is None else self._observations.read(observation, action_mask)
        with self._journal.transaction():
            self._journal.end_episode(name, seen)

    def status(self) -> dict[str, Any]:
        """Return how it is going.

        Returns:
            The counts `decisions`, `rewarded`, `timed_out`, `open_decisions`, `open_episodes` and `learned_from`. The
            learner's `share`, and the `lead` of its episodes' mean return over the fallback's with its 95% `interval`,
            which are None until they are known. Whether it is still `learning`, and if not, the `error`.
        """
        self._refuse_if_closed()
        self._time_out()
        counts, learning = self._journal.counts(), self._learning
        compared = Comparison.from_json(counts["comparison"]).surest
        return {
            **{key: counts[key] for key in ("decisions", "rewarded", "timed_out", "open_decisions", "open_episodes")},
            "learned_from": learning.published.env_steps,
            "share": self._journal.share(counts["comparison"]),
            "lead": compared.lead,
            "interval": compared.interval,
            "learning": learning.error is None,
            "error": learning.error,
        }

    def wait(self) -> bool:
        """Wait until learning has caught up with the rewards so far.

        Returns:
            True, or False at once if learning has failed.
        """
        self._refuse_if_closed()
        self._time_out()
        return self._learning.catch_up(self._journal.counts()["finished"])

    def close(self) -> None:
        """Save the run, and let go of the folder. What has not been learned yet is learned after the next start."""
        self._is_closed.set()
        atexit.unregister(self.close)
        self._parts.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _refuse_if_closed(self) -> None:
        if self._is_closed.is_set():
            raise ConfigError(f"this Live is closed; Live({str(self.folder)!r}, ...) continues it")

    def _time_out(self) -> None:
        """No reward could come while no process had the folder, so that time does not count."""
        more = self._timeout is not None and time.time() - self._timeout >= self._began
        while more and self._timeout is not None and not self._is_closed.is_set():
            with self._journal.transaction():
                more = self._journal.time_out(time.time() - self._timeout, self._default)
            time.sleep(0)  # A decision that waits may go first.

    def _do_chores(self) -> None:
        last_error = None
        while not self._is_closed.wait(_SECONDS_BETWEEN_CHORES):
            try:
                self._time_out()
                self._journal.flush()
            except LogError as error:
                if str(error) != last_error:
                    logger.error("%s", last_error := str(error))


def _fixed_share(share: Any, fallback: Any) -> float | None:
    if share != "auto" and not (isinstance(share, Real) and 0 <= float(share) <= 1):
        raise ConfigError(f"should be auto or a number from 0 to 1, got {share!r}", "share")
    if fallback is None and share not in ("auto", 1):
        raise ConfigError("needs a fallback, which decides the other episodes", "share")
    return 1.0 if fallback is None else None if share == "auto" else float(share)


def _timeout_and_default(timeout: Any, default: Any) -> tuple[float | None, float | None]:
    if timeout is None and default is not None:
        raise ConfigError("needs reward_timeout, the seconds after which a decision gets it", "default_reward")
    if timeout is not None and inputs.number(timeout, "reward_timeout") <= 0:
        raise ConfigError("should be a number of seconds above 0", "reward_timeout")
    return timeout and float(timeout), None if default is None else inputs.number(default, "default_reward")
