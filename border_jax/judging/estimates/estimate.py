"""What policies would have earned from a log's first states, with paired intervals, or why the log cannot tell."""

import logging
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from border_jax.config.base import reading
from border_jax.judging.comparison import CONSTANT, LOGGED
from border_jax.judging.constant import best_fixed_action, within_limits
from border_jax.judging.costs import figures_of, with_prices
from border_jax.judging.estimates.fitted_q import Actions, Fitting
from border_jax.judging.estimates.log import FEWEST_EPISODES, PROPENSITY, Log
from border_jax.judging.estimates.weighted import Weighted, one_step_doubly_robust, weighted_doubly_robust
from border_jax.judging.names import Names
from border_jax.judging.simple_rules import Constant, usual_action
from border_jax.policies.policy import Policy

logger = logging.getLogger(__name__)

_FITS, _T_QUANTILE = 5, 2.776  # Student's, for 95% of so many
_MOST_DRIFT = 0.15  # This holds for the second half. A fit that converges as gamma does still moves by 0.05.
_MOST_UNLIKELY, _MOST_THROUGH_GAPS = 0.1, 0.3
_MOST_CUT_OFF = 0.001  # With more of the future cut off, the log's own value is fitted too, for one horizon.
_MOST_UNSUPPORTED = 0.01
_LEAST_MASS = 0.7  # With less, the few short episodes that happen to follow the policy would stand for all.
_ROWS_FOR_A_SEARCH = 2_000
_MOST_EPISODES_ASKED = 2_000


class _Valued(NamedTuple):
    value: float | None
    fits: Any  # It has one value for each resample.
    corrected: Weighted | None  # The value plus the fit's bias, as far as the TD errors of other episodes show it.
    weighted: Weighted | None
    doubts: list[str]


class Judge:
    """Every policy is fitted on the same resamples of whole episodes, so that their differences are paired."""

    def __init__(self, log: Log, gamma: float, seed: int) -> None:
        self.log, self.gamma, self.rows, count = log, gamma, log.dataset.transitions(), len(log.starts)
        self.fitting, rng = Fitting(log.dataset, gamma, int(log.step.max()) + 1), np.random.default_rng(seed)
        self.seeds, self.fold = rng.integers(2**31, size=_FITS + 1), rng.permutation(count) % _FITS
        # As in a bootstrap, a weight has mean and variance 1. Each episode is left out of one fit, which can judge it.
        inside, square = _FITS / (_FITS - 1), 2 * _FITS / (_FITS - 1)
        scale = (square - inside**2) / inside
        self.weights = rng.gamma(inside / scale, scale, (_FITS, count)) * (self.fold != np.arange(_FITS)[:, None])
        self.returns = np.bincount(log.episode, gamma**log.step * self.rows.reward)
        self.cut_off = float((gamma ** (log.step[log.lasts] + 1) * (self.rows.terminated[log.lasts] == 0)).mean())

    def best_constant(self, ours: Actions, of_costs: Mapping[str, "Judge"]) -> Constant:
        """Return the fixed action that fits of the log's own values rate highest, or ours if that is fixed."""
        spec, log = self.log.dataset.spec, self.log
        if (ours.now == ours.now[0]).all() or len(log.starts) < FEWEST_EPISODES:
            return Constant(spec, usual_action(spec.action, ours.now))
        rows = np.arange(0, len(log.step), -(-len(log.step) // _ROWS_FOR_A_SEARCH))
        obs, actions = log.observations(rows), np.zeros_like(ours.now)
        limits = {name: spec.limits[name] for name in of_costs}

        def values(action: np.ndarray) -> np.ndarray:
            actions[rows] = Constant(spec, action).actions(obs)
            totals = [judge.returns.mean() + judge._gains(rows, actions).mean() for judge in of_costs.values()]
            return within_limits(self._gains(rows, actions), np.array([totals]), limits)

        return Constant(spec, best_fixed_action(spec.action, values, usual_action(spec.action, ours.now)))

    @cached_property
    def _own_fit(self) -> Any:
        return self.fitting.fit(self.seeds[-1], self.log.logged_actions(), np.ones(len(self.log.step)))[1]

    def _gains(self, rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Return about how much more an episode would earn if each of its steps gained as such a row does."""
        logged = self.rows.action.astype(actions.dtype)
        theirs, own = (self.fitting.outputs(self._own_fit, rows, each) for each in (actions, logged))
        return (theirs - own) * self.fitting.scale * len(self.log.step) / len(self.log.starts)

    @cached_property
    def logged(self) -> _Valued:
        """The value of the log's own decisions. Like a policy's, it goes on where an episode was only cut off."""
        if self.cut_off > _MOST_CUT_OFF and len(self.returns) >= FEWEST_EPISODES:
            ones = np.ones(len(self.log.step))
            return self._fitted(self.log.logged_actions(), ones, ones, "the logged decisions")
        mean = float(self.returns.mean())
        weighted = Weighted(mean, self.returns - mean, len(self.returns))
        fits = self.weights @ self.returns / np.maximum(self.weights.sum(1), 1e-30)
        return _Valued(mean, fits, weighted, weighted, [])

    def value(self, actions: Actions, at_random: bool = False, subject: str = "the policy") -> _Valued:
        """Estimate what those actions earn. `subject` names them in the lines of progress."""
        if (count := len(self.returns)) < FEWEST_EPISODES:
            return _unknown(f"the log has too few episodes ({count})")
        classifier = self._classifier(actions)
        if gap := self._gap(classifier, actions):
            return _unknown(gap)
        ratios = None
        if PROPENSITY in self.rows.extras and not self.log.dataset.spec.action.n_continuous:
            same: Any = self._same_choice(actions)
            if at_random and not self.log.dataset.spec.observation.mask:  # Its probabilities vary less than its draws.
                same = 1 / math.prod(self.log.dataset.spec.discrete.counts)
            ratios = same / self.rows.extras[PROPENSITY].astype(np.float64)
            # The ratios average 1 unless the log had no chance of taking some of the policy's actions.
            if (never := 1 - ratios.mean()) - 3 * ratios.std() / math.sqrt(len(ratios)) > _MOST_UNSUPPORTED:
                doubt = f"by the propensities, the log could not have taken its action in {never:.0%} of the rows"
                return _unknown(doubt)
        return self._fitted(actions, self._learned_ratios(classifier, actions, at_random), ratios, subject)

    def _same_choice(self, actions: Actions) -> np.ndarray:
        """Return in which rows the discrete part of the policy's action is the logged one."""
        space = self.log.dataset.spec.action
        if space.n_continuous and not space.discrete:
            return np.ones(len(actions.now), bool)
        return (space.split(actions.now)[0] == space.split(self.rows.action)[0]).reshape(len(actions.now), -1).all(-1)

    def _classifier(self, actions: Actions) -> Any:
        """It learns from the even episodes, and above all from their starts."""
        taught = np.flatnonzero(self.log.episode % 2 == 0)
        taught = np.concatenate([taught, np.resize(self.log.starts[::2], len(taught) // 4)])
        return self.fitting.classifier(self.seeds[-1], actions, taught)

    def _learned_ratios(self, classifier: Any, actions: Actions, at_random: bool) -> np.ndarray:
        """Return how much likelier the policy is than the log to take each logged action, without any propensities."""
        logged = self.rows.action.astype(actions.now.dtype)
        log_odds = self.fitting.outputs(classifier, np.arange(len(logged)), logged)
        odds = np.exp(np.minimum(log_odds, math.log(self.fitting.unlikely_odds)))
        return odds if at_random else odds * self._same_choice(actions)

    def _gap(self, classifier: Any, actions: Actions) -> str | None:
        """One gap at an episode's start matters more than many near its end, since all its value passes through it."""
        log = self.log
        asked = np.flatnonzero((log.episode % 2 == 1) & (log.episode < _MOST_EPISODES_ASKED))
        unlikely = self.fitting.unlikely(classifier, actions, asked)
        if (share := unlikely.mean()) > _MOST_UNLIKELY:
            return f"in {share:.0%} of the states it takes an action that the log hardly ever takes there"
        step, length = log.step[asked], log.step[log.lasts][log.episode[asked]] + 1
        still_to_come = self.gamma**step * (1 - step / length)
        share = np.maximum.reduceat(unlikely * still_to_come, np.flatnonzero(step == 0)).mean()
        if share > _MOST_THROUGH_GAPS:
            return f"{share:.0%} of its value passes through an action that the log hardly ever takes there"
        return None

    @cached_property
    def _occupancy(self) -> np.ndarray:
        """The discounted share of the future that each row stands for. What was cut off is like the rest."""
        goes_on = self.gamma * (1 - np.mean(self.rows.terminated != 0))
        beyond = self.cut_off / max(1 - goes_on, 1 / len(self.log.step))
        return self.gamma**self.log.step / len(self.log.starts) + beyond / len(self.log.step)

    def _fitted(self, actions: Actions, learned_ratios: np.ndarray, ratios: np.ndarray | None, subject: str) -> _Valued:
        """Fit the policy's values. `ratios` follow from the log's propensities, if it has them."""
        log, fitting, scale = self.log, self.fitting, self.fitting.scale
        starts, errors = np.zeros((2, _FITS, len(log.starts))), np.zeros(len(log.step))
        for index, weights in enumerate(self.weights):
            logger.info("Estimating the value of %s: fit %d of %d", subject, index + 1, _FITS)
            *_, params = both = fitting.fit(self.seeds[index], actions, weights[log.episode])
            starts[:, index] = [scale * fitting.outputs(own, log.starts, actions.now) for own in both]
            rows = np.flatnonzero(self.fold[log.episode] == index)
            later = fitting.outputs(params, rows, actions.next, "next_obs") * (self.rows.terminated[rows] == 0)
            now = fitting.outputs(params, rows, self.rows.action.astype(actions.now.dtype))
            errors[rows] = self.rows.reward[rows] + scale * (self.gamma * later - now)
        halfway, fits = (starts * self.weights).sum(-1) / self.weights.sum(-1)
        value, weighted = float(starts[1].mean()), None
        first_values = starts[1, self.fold, np.arange(len(self.fold))]
        corrected = one_step_doubly_robust(log.episode, self._occupancy, learned_ratios, first_values, errors)
        if ratios is not None:
            weighted = weighted_doubly_robust(log.step, ratios, first_values, errors, self.gamma)
        chance = _T_QUANTILE * (fits - halfway).std(ddof=1) / math.sqrt(_FITS)  # Halfway, the rate is still high.
        if not abs((fits - halfway).mean()) <= _MOST_DRIFT * max(abs(value), scale / 10) + chance:
            doubt = f"its fit has not converged, but went from {halfway.mean():.4g} to {value:.4g}"
            return _unknown(doubt, weighted)
        if corrected.effective_episodes < FEWEST_EPISODES / 2:
            return _unknown("too few episodes have its actions to show how far off its fit is", weighted)
        return _Valued(value, fits, corrected, weighted, [])


def _unknown(doubt: str, weighted: Weighted | None = None) -> _Valued:
    return _Valued(None, None, None, weighted, [doubt])


def estimate(policy: Policy, log: Log, rivals: Sequence[tuple[str, Any]] = (), seed: int = 0) -> dict[str, Any]:
    """A figure is None where the data cannot support it, and the warnings say why."""
    judge, space, warnings = Judge(log, policy.learner.agent.fixed_gamma, seed), log.dataset.spec.action, []
    ours = judge.value(actions := log.actions_of(policy, seed))
    warnings += [f"There is no estimate, since {doubt}" for doubt in ours.doubts]
    if log.in_sample:
        warnings.append(
            "The policy learned from these very rows, so the estimate is too high, and has no interval. "
            "To get one, judge it on a later log, or train it from a dataset with dataset.holdout"
        )
    against, limits = [], {} if log.in_blocks else policy.spec.limits
    of_costs = {name: Judge(log.of_cost(name), 1.0, seed) for name in limits}
    if log.in_blocks and policy.spec.limits:
        warnings.append("A limit is on an episode's total, and the log has too few episodes to estimate that")

    def costs_of(actions: Actions | None, at_random: bool = False) -> dict[str, Any]:
        figures = {
            name: _cost(of_costs.get(name), limit, actions, at_random) for name, limit in policy.spec.limits.items()
        }
        return {"constraints": figures} if figures else {}

    for name, rival in rivals:
        rival = judge.best_constant(actions, of_costs) if rival == CONSTANT else rival
        with reading(name):
            their_actions, subject = None if rival == LOGGED else log.actions_of(rival, seed), f"the rival {name!r}"
            theirs = judge.logged if their_actions is None else judge.value(their_actions, rival is None, subject)
        warnings += [f"There is no estimate for {name}, since {doubt}" for doubt in theirs.doubts]
        entry = {
            "name": name,
            "mean": theirs.value,
            **difference(ours, theirs),
            **costs_of(their_actions, rival is None),
        }
        if isinstance(rival, Constant):
            entry["action"] = Names(log.dataset.spec).describe(rival.action)
        if isinstance(rival, Policy) and log.trained(rival) and not log.in_sample:
            entry = _without_intervals(entry)
            warnings.append(
                f"{name} learned from these rows, so its estimate is too high; train it with the same holdout"
            )
        against.append(entry)
    if spent := costs_of(actions):
        spent["constraints"] = with_prices(spent["constraints"], policy)
        unknown = [name for name, own in spent["constraints"].items() if own["mean"] is None and name in limits]
        warnings += [f"The log cannot tell the policy's {name}" for name in unknown]
    for warning in warnings:
        logger.warning("%s.", warning)
    distance = float(space.distance(actions.now, np.asarray(judge.rows.action)).mean())
    result: dict[str, Any] = {
        "value": ours.value,
        "interval": interval_of(ours),
        "logged_value": judge.logged.value,
        "agreement": distance if space.n_continuous and not space.discrete else 1 - distance,
        "episodes": len(log.starts),
        "left_out": log.left_out,
        "in_sample": log.in_sample,
        "against": against,
        "warnings": warnings,
        "opt_steps": policy.opt_steps,
        **spent,
    }
    result |= {"weighted": weighted_figures(ours.weighted)} if PROPENSITY in judge.rows.extras else {}
    return _without_intervals(result) if log.in_sample else result


def _cost(judge: Judge | None, limit: float, actions: Actions | None, at_random: bool) -> dict[str, Any]:
    """Return the figures of a policy's cost, or with no `actions` those of the log's own."""
    if judge and actions is None:
        return figures_of(judge.returns[:, None], {"": limit})[""]
    valued = judge.value(actions, at_random, "a cost") if judge and actions else _unknown("")
    weighted = weighted_figures(valued.weighted)
    mean, interval = (
        (weighted["value"], weighted["interval"]) if weighted["interval"] else (valued.value, interval_of(valued))
    )
    return {"limit": limit, "mean": mean, "interval": interval, "share_over": None}


def _without_intervals(found: Any) -> Any:
    """Those of a policy that has learned from the rows would not hold the truth."""
    if isinstance(found, dict):
        return {key: None if key == "interval" else _without_intervals(value) for key, value in found.items()}
    return list(map(_without_intervals, found)) if isinstance(found, list) else found


def fitted_value(policy: Policy, log: Log, gamma: float) -> tuple[float, list[float]] | None:
    """The policy's value under that discount, and under each resample of the log, which are the same for any policy."""
    valued = Judge(log, gamma, seed=0).value(log.actions_of(policy, seed=0))
    for doubt in valued.doubts:
        logger.warning("There is no estimate, since %s.", doubt)
    return None if valued.value is None else (valued.value, valued.fits.tolist())


def fitted_interval(value: float | None, fits: Any) -> list[float] | None:
    margin = value is not None and _T_QUANTILE * float(np.std(fits, ddof=1))
    return None if value is None else [value - margin, value + margin]


def interval_of(valued: _Valued) -> list[float] | None:
    """Return a range that spans the interval of the fits, and that of the value with the fits' bias taken out."""
    if not (valued.corrected and (of_fits := fitted_interval(valued.value, valued.fits))):
        return None
    bounds = [*of_fits, *(valued.corrected.interval or ())]
    return [min(bounds), max(bounds)]


def weighted_figures(weighted: Weighted | None) -> dict[str, Any]:
    if not weighted or weighted.effective_episodes < FEWEST_EPISODES or weighted.mass < _LEAST_MASS:
        return {"value": None, "interval": None, "effective_episodes": weighted.effective_episodes if weighted else 0.0}
    return {"value": weighted.value, "interval": weighted.interval, "effective_episodes": weighted.effective_episodes}


def difference(ours: _Valued, theirs: _Valued) -> dict[str, Any]:
    found: dict[str, Any] = {"difference": None, "interval": None}
    if ours.value is not None and theirs.value is not None and ours.corrected and theirs.corrected:
        lead = ours.value - theirs.value
        paired_fits = _Valued(lead, ours.fits - theirs.fits, ours.corrected.less(theirs.corrected), None, [])
        found = {"difference": lead, "interval": interval_of(paired_fits)}
    if ours.weighted and theirs.weighted:
        paired = weighted_figures(ours.weighted.less(theirs.weighted))
        found["weighted"] = {"difference": paired["value"], "interval": paired["interval"]}
    return found


def best_evidence(rival: dict[str, Any]) -> dict[str, Any]:
    """Return the estimate to rely on, from an entry of `against`.

    The weighted difference has no bias from the fit, so it comes first.
    """
    return rival["weighted"] if rival.get("weighted", {}).get("interval") else rival
