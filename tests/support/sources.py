"""Driving a source without the loop, and looking at its compiled programs."""

from contextlib import closing

from border_jax.config.experiment_file import read_experiment
from border_jax.core.types import Position
from border_jax.training.experiment import make_source, resolve
from border_jax.training.planning.plan import make_plan
from border_jax.training.running.metrics import Metrics
from border_jax.training.stepping.state import Carry
from tests.support.runs import tiny


def planned(overrides, agent="dqn"):
    return make_plan(resolve(read_experiment(tiny(agent, overrides))))


def started(overrides, agent="dqn"):
    source = make_source(plan := planned(overrides, agent))
    source.start(Carry(source.init_state(), Metrics(plan).sums()))
    return closing(source)


def advance(source, opt_steps):
    source.advance(Position(source.schedule.vector_steps_for(opt_steps), opt_steps))


def spy_on(owner, name):
    """Keeps the arguments of each call to one of its compiled programs."""
    program, calls = getattr(owner, name), []
    setattr(owner, name, lambda *arguments: calls.append(arguments) or program(*arguments))
    return program, calls
