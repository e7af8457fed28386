"""Write the keys and defaults of config.md's tables from the schema. The meanings are written by hand."""

import dataclasses
import json
import re
from collections import defaultdict
from pathlib import Path

import border_jax as bj
from border_jax.agents.base import BUILT_IN
from border_jax.agents.settings import MemoryConfig
from border_jax.config.data import ColumnsConfig
from border_jax.config.env import NamesConfig
from border_jax.config.experiment import ExperimentConfig, MlflowConfig, WandbConfig

PAGE = Path(__file__).parent / "reference" / "config.md"
SECTIONS = {
    "Top level": ExperimentConfig,
    "`env`": bj.EnvConfig,
    "`env.atari`": bj.AtariConfig,
    "`env.names`": NamesConfig,
    "`agent.memory`": MemoryConfig,
    "`step_processor`": bj.StepProcessorConfig,
    "`replay`": bj.ReplayBufferConfig,
    "`replay.per_config`": bj.PerConfig,
    "`replay.hindsight`": bj.HindsightConfig,
    "`trainer`": bj.TrainerConfig,
    "`recorders`": MlflowConfig,
    "`recorders`, for W&B": WandbConfig,
    "`actors`": bj.ActorManagerConfig,
    "`dataset`": bj.DatasetConfig,
    "`dataset.columns`": ColumnsConfig,
    "`init_from`": bj.InitFrom,
}
GROUPS = {
    "all": list(BUILT_IN),
    "all but bc": [name for name in BUILT_IN if name != "bc"],
    "actor-critics": ["sac", "td3", "tqc", "flashsac", "rebrac", "awac", "iql"],
}


def as_yaml(value):
    if type(value) in (int, float) and abs(value) >= 10_000:
        return f"`{int(value):_}`"
    return f"`{value:g}`" if type(value) is float else f"`{value if isinstance(value, str) else json.dumps(value)}`"


def default_of(field):
    value = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    return "required" if value is dataclasses.MISSING else as_yaml({} if dataclasses.is_dataclass(value) else value)


def agent_rows():
    """For each key, the agents that have it, and its usual default before the others."""
    found = defaultdict(dict)
    for name in BUILT_IN:
        for key, value in (bj.Agent.from_dict(name).to_dict() | {"name": "auto"}).items():
            found[key][name] = as_yaml(value)
    for key, defaults in found.items():
        agents = next((group for group, names in GROUPS.items() if names == list(defaults)), ", ".join(defaults))
        by_default = {value: [name for name in defaults if defaults[name] == value] for value in defaults.values()}
        usual, *others = sorted(by_default, key=lambda value: -len(by_default[value]))
        yield key, agents, "; ".join([usual, *(f"{', '.join(by_default[value])} {value}" for value in others)])


def updated(page):
    tables = {title: [(f.name, default_of(f)) for f in dataclasses.fields(kind)] for title, kind in SECTIONS.items()}
    for title, rows in (tables | {"`agent`": agent_rows()}).items():
        old = re.search(rf"^### {re.escape(title)}\n(?s:.*?)^((?:\| `.*\n)+)", page, re.MULTILINE)
        meanings = {line.split("`")[1]: line.split("|")[-2] for line in old[1].splitlines()}
        lines = (f"| `{key}` | {' | '.join(cells)} |{meanings.get(key, ' ')}|\n" for key, *cells in rows)
        page = page[: old.start(1)] + "".join(lines) + page[old.end(1) :]
    return page


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
