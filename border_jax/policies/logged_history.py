"""A policy with memory on the rows of a file. It remembers what training would have: the episode as it really went."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from border_jax import backend
from border_jax.config.data import ActionSpaceConfig, ColumnsConfig
from border_jax.datasets.tables.actions import action_names, read_actions
from border_jax.datasets.tables.rows import as_written_in
from border_jax.errors import ConfigError
from border_jax.policies.policy import Policy
from border_jax.spaces.table import Column
from border_jax.table_files import cells as parse
from border_jax.table_files.reader import TableFile
from border_jax.table_files.survey import Survey

_MOST_AT_A_TIME = 4_096
Cells = Mapping[str, Any]  # A batch of tidy cells, by the name of their column.


class _Open(NamedTuple):
    """An episode as its latest row left it."""

    memory: np.ndarray | None = None  # None once it has ended.
    time: float = -np.inf
    next_obs: bytes | None = None


class LoggedHistory:
    """Keeps a memory for each episode, whose rows have to come in their order. `columns` are those that it reads."""

    def __init__(self, policy: Policy, file: TableFile) -> None:
        assert policy.spec.table
        self._policy, self._table, self._open = policy, policy.spec.table, dict[str, _Open]()
        roles = self._roles = ColumnsConfig.from_dict(policy.dataset_info["columns"])
        markers = (roles.episode, roles.time, roles.terminals, roles.timeouts, roles.next_observations)
        self._rows_stand_alone = not any(markers)
        # With an `episode` column, a file needs no other to say where its episodes end.
        ends = [name for name in (roles.terminals, roles.timeouts) if name and (file.has(name) or not roles.episode)]
        successors = self._successors() if not roles.episode else []
        for name in (*ends, *(column.name for column in successors)):
            if not file.has(name):
                raise ConfigError(f"has no column {name!r}, by which a policy with memory knows where episodes end")
        given = {
            "ends": [Column(name, has_gaps=True) for name in ends],
            "successors": successors,
            "rewards": [Column(roles.rewards, has_gaps=True)] if policy.actor.reads_reward else [],
            "actions": self._action_columns(file),
            "time": [self._time_column(file, roles.time)] if roles.time else [],
        }
        context = list(self._table.columns)  # Their cells may settle how the others' are written.
        written = iter(as_written_in(file, self._table, [*(own for role in given.values() for own in role), *context]))
        self._written = {role: [next(written) for _ in own] for role, own in given.items()}
        self.columns = [column.name for own in given.values() for column in own] + [*filter(None, [roles.episode])]
        self._step = backend.current().precise_jit(self._act_and_observe)

    def _successors(self) -> list[Column]:
        later = dict(zip(self._roles.observations, self._roles.next_observations or (), strict=False))
        return [replace(own, name=later[own.name], has_gaps=True) for own in self._table.columns if own.name in later]

    def _action_columns(self, file: TableFile) -> list[Column]:
        """Return the columns of the actions that were taken, if the file has them, as `predict` names them."""
        given = self._policy.dataset_info.get("action_space")
        self._names = action_names(
            self._policy.spec.action, self._table.actions, given and ActionSpaceConfig.from_dict(given)
        )
        names = [f"logged_{name}" if file.has(f"logged_{name}") else name for name in self._table.actions]
        kinds = ["category" if any(isinstance(name, str) for name in own) else "number" for own in self._names]
        return list(map(Column, names, kinds)) if file.has(*names) else []  # type: ignore[arg-type]

    def _time_column(self, file: TableFile, name: str) -> Column:
        if known := next((column for column in self._table.columns if column.name == name), None):
            return replace(known, has_gaps=False) if known.kind != "category" else Column(name)
        survey = Survey(name, ("number", "date"))
        for (cells,), rows in replace(file, wanted=[name], checks_quotes=False).batches():
            survey.add(parse.tidy(cells), rows)
            break
        return Column(name, survey.column.kind if survey.column else "number")

    def act(self, obs: Any, cells: Cells, rows: np.ndarray) -> np.ndarray:
        """The policy's action in each of those rows, which follow the ones that it was given before."""
        spec, nothing = self._policy.spec, self._policy.actor.reset()
        ids, (taken, is_logged) = self._ids(cells, rows), self._logged_actions(cells, rows)
        times, rewards, ends = (self._numbers(role, cells, rows) for role in ("time", "rewards", "ends"))
        times, next_obs = times if self._written["time"] else rows, self._next_observations(cells, rows)
        actions, unmasked = np.zeros_like(taken), spec.observation.without_mask(obs)[0]
        for wave in _waves(ids):
            memories = []
            for row in wave:
                before = self._open.get(ids[row], _Open())
                if times[row] <= before.time:
                    problem = f"row {rows[row]} is not later than its episode's row above"
                    raise ConfigError(f"{problem}; a policy with memory needs them sorted by time")
                jumps = before.next_obs is not None and before.next_obs != _bytes_of(unmasked, row)
                memories.append(nothing if before.memory is None or jumps else before.memory)
            given = jax.tree.map(lambda x, wave=wave: x[wave], (obs, taken, is_logged, rewards.astype(np.float32)))
            actions[wave], after = self._in_padded_batches(np.stack(memories), *given)
            for row, memory in zip(wave, after, strict=True):
                if not self._rows_stand_alone:
                    successor = None if next_obs is None else _bytes_of(next_obs, row)
                    self._open[ids[row]] = _Open(None if ends[row] else memory, times[row], successor)
        return actions

    def _ids(self, cells: Cells, rows: np.ndarray) -> list[Any]:
        if not (name := self._roles.episode):
            return rows.tolist() if self._rows_stand_alone else [""] * len(rows)
        ids = parse.episode_ids(parse.labels(cells[name])).to_pylist()
        if None in ids:
            raise ConfigError(f"column {name!r} is empty in row {rows[ids.index(None)]}")
        return ids

    def _numbers(self, role: str, cells: Cells, rows: np.ndarray) -> np.ndarray:
        """The sum of that role's columns in each row. What is not known yet counts as 0."""
        values = (np.nan_to_num(parse.read(own, cells[own.name], rows)[:, 0]) for own in self._written[role])
        return sum(values, np.zeros(len(rows)))

    def _next_observations(self, cells: Cells, rows: np.ndarray) -> Any:
        if not (successors := self._written["successors"]):
            return None
        pairs = zip(self._table.columns, successors, strict=True)
        observation = self._policy.spec.observation.unmasked
        values = {known.name: parse.read(own, cells[own.name], rows) for known, own in pairs}
        return observation.encode(self._table.observation(values))

    def _logged_actions(self, cells: Cells, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The actions as agents see them, and the rows that have one."""
        space, columns = self._policy.spec.action, self._written["actions"]
        taken = np.zeros((len(rows), *space.zeros().shape), space.zeros().dtype)
        filled = [parse.labels(cells[column.name]).is_valid().to_numpy(zero_copy_only=False) for column in columns]
        is_logged = np.all(filled, 0) if columns else np.zeros(len(rows), bool)
        if is_logged.any():
            own = [cells[column.name].filter(is_logged) for column in columns]
            named = [replace(column, name=name) for column, name in zip(columns, self._table.actions, strict=True)]
            found = read_actions(space, named, self._names, own, rows[is_logged])
            parts = {}
            for path, part in space.parts.items():
                part = replace(part, names=()) if getattr(part, "names", ()) else part  # type: ignore[call-arg]
                seen = part.from_env((found[path] if path else found).astype(np.float32))
                if (outside := part.outside(seen, may_clip=True).reshape(len(seen), -1).any(-1)).any():
                    raise ConfigError(f"the action in row {rows[is_logged][outside.argmax()]} is not among {space}")
                parts[path] = part.nearest(seen)
            taken[is_logged] = space.from_parts(parts)
        return taken, is_logged

    def _act_and_observe(self, state: Any, memory: Any, obs: Any, taken: Any, is_logged: Any, reward: Any) -> Any:
        action, memory = self._policy.actor.act(state, memory, obs)
        really_taken = jnp.where(is_logged.reshape(-1, *[1] * (action.ndim - 1)), taken, action)
        return action, self._policy.actor.observe(memory, reward, really_taken)

    def _in_padded_batches(self, *arguments: Any) -> tuple[np.ndarray, np.ndarray]:
        """Batches have one of a few sizes, so that few programs are compiled."""
        count = len(arguments[0])
        size = min(_MOST_AT_A_TIME, 16 ** -(-count.bit_length() // 4))
        results = [
            self._step(self._policy.state, *jax.tree.map(lambda x, rows=rows: x[rows], arguments))
            for rows in np.resize(np.arange(count), (-(-count // size), size))
        ]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)


def _bytes_of(obs: Any, row: int) -> bytes:
    return b"".join(part[row].tobytes() for part in jax.tree.leaves(obs))


def _waves(ids: list[Any]) -> Iterator[list[int]]:
    """Yield each episode's first row, then each one's second, and so on."""
    waves: dict[int, list[int]] = {}
    seen: dict[Any, int] = {}
    for row, name in enumerate(ids):
        seen[name] = seen.get(name, 0) + 1
        waves.setdefault(seen[name], []).append(row)
    return iter(waves.values())
