"""What the accelerator's path asks of a GPU and a TPU, counted in the programs as they are lowered for them."""

from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from border_jax.envs.classic import Pendulum
from border_jax.training.experiment import make_source
from border_jax.training.running.metrics import Metrics
from border_jax.training.stepping.state import Carry
from tests.support.sources import advance, planned, spy_on, started

pytestmark = pytest.mark.usefixtures("accelerator_path")
JAX = {"env.backend": "jax", "env.num_envs": 2}
OPTIONS = {"replay.per_config": {}, "replay.n_step": 3, "agent.normalize_obs": True}
DELAYED = OPTIONS | {"agent.policy_delay": 2}
SHOP = {"id": None, "entry_point": "tests.test_constraints:Shop", "backend": "jax", "kwargs": {"continuous": True}}


class CostlyPendulum(Pendulum):
    def reset(self, key):
        state, obs = super().reset(key)
        return jax.lax.fori_loop(0, 50, lambda _, state: jnp.sin(state), state), obs


def programs(overrides, agent):
    """Every program that training runs, traced."""
    plan = planned(overrides, agent)
    if plan.steps.buffer and plan.env.on_host:
        with started(overrides, agent) as source:
            spies = [spy_on(source, name) for name in ("program", "act_program")]
            advance(source, 2)
            return [program.trace(*calls[-1]) for program, calls in spies if calls]
    source = make_source(plan)
    arguments = (Carry(source.state_shape(), Metrics(plan).sums()), source.data, np.zeros(3, np.uint32))
    return [program.trace(*arguments) for program in getattr(source.chunks, "programs", [source.chunks.program])]


def operations(operation):
    yield operation
    for region in operation.regions:
        for block in region.blocks:
            for inner in block.operations:
                yield from operations(inner.operation)


def lowered(traced, platform):
    module = traced.lower(lowering_platforms=(platform,)).compiler_ir()
    found = Counter()
    for operation in operations(module.operation):
        name = operation.name.removeprefix("stablehlo.")
        if name == "while":
            # A fixed length is a counter that is compared with a constant, and with nothing else.
            test = [inner.operation.name for inner in operation.regions[0].blocks[0].operations]
            name = "fixed loop" if test == ["stablehlo.constant", "stablehlo.compare", "stablehlo.return"] else "loop"
        elif name == "scatter" and str(getattr(operation.opview, "unique_indices", None)) == "true":
            name = "unique scatter"
        found[{"case": "conditional", "if": "conditional"}.get(name, name)] += 1
    return found


def totals(overrides, agent="dqn", platform="cuda"):
    return sum((lowered(traced, platform) for traced in programs(overrides, agent)), Counter())


@pytest.fixture
def dataset():
    rng = np.random.default_rng(0)
    columns = {"observations": rng.normal(size=(99, 3)), "actions": rng.uniform(-1, 1, (99, 1))}
    np.savez("data.npz", **columns, rewards=rng.normal(size=99), terminals=np.arange(99) % 9 == 8)


@pytest.mark.parametrize(
    ("agent", "overrides"),
    [
        ("td3", JAX | DELAYED | {"seed": [0, 1], "env.frame_stack": 2}),
        ("iqn", JAX | {"agent.soft_update_interval": 5, "trainer.opt_interval": 100}),
        ("sac", DELAYED | {"dataset": "data.npz", "agent.n_updates_per_opt": 2, "agent.n_min_critics": 1}),
        ("td3", DELAYED | {"trainer.opt_interval": 4}),
        ("dqn", OPTIONS | {"env.num_envs": 3}),
        ("dqn", JAX | {"agent.gamma": "auto", "agent.seek_untried": True}),
        ("sac", {"agent.gamma": "auto", "env": SHOP, "constraints.vouchers": 5}),
        ("dqn", {"agent.gamma": "auto", "env": {"id": "classic/tictactoe-v3", "backend": "pettingzoo"}}),
        ("sac", {"agent.gamma": "auto", "agent.counterfactuals": True, "dataset": "data.npz"}),
    ],
    ids=[
        "JAX env",
        "long rounds",
        "dataset",
        "host env",
        "3 host envs",
        "defaults",
        "a constraint",
        "self-play",
        "log",
    ],
)
def test_nothing_in_a_period_waits_for_the_host(agent, overrides, dataset):
    for traced in programs(overrides, agent):
        for platform in ("cuda", "tpu"):
            found = lowered(traced, platform)
            assert found["dot_general"]
            assert [found[name] for name in ("loop", "conditional", "scatter", "optimization_barrier")] == [0] * 4


def test_the_counting_sees_what_the_cpus_path_has(monkeypatch):
    monkeypatch.setenv("BORDER_JAX_BACKEND", "cpu")
    found = totals(JAX | DELAYED | {"agent.hidden": [128]}, "td3")  # A smaller run would have loops for its scatters.
    assert min(found[name] for name in ("loop", "conditional", "scatter", "optimization_barrier")) > 0


@pytest.mark.parametrize("overrides", [JAX, JAX | {"seed": [0, 1]}, {}], ids=str)
def test_plain_rows_are_pushed_as_slices(overrides):
    found = totals(overrides)
    assert found["dynamic_update_slice"] and not found["scatter"] + found["unique scatter"]


def test_only_a_costly_reset_gets_a_conditional_and_seeds_do_not_undo_it():
    env = {"id": None, "entry_point": f"{__name__}:CostlyPendulum", "backend": "jax", "num_envs": 32}
    for traced in programs({"env": env, "seed": [0, 1], "trainer.opt_interval": 4}, "td3"):
        found = lowered(traced, "cuda")
        assert (found["conditional"], found["loop"], found["scatter"]) == (1, 0, 0)


def test_matrix_products_do_not_grow_with_the_critics():
    two, ten = (totals(JAX | {"agent.n_critics": count}, "sac")["dot_general"] for count in (2, 10))
    assert two == ten > 0


def test_in_bfloat16_every_product_is_and_the_state_is_not():
    overrides = JAX | {"agent.compute_dtype": "bfloat16"}
    for traced in programs(overrides, "sac"):
        lines = traced.lower(lowering_platforms=("cuda",)).as_text().splitlines()
        products = [line for line in lines if "stablehlo.dot_general" in line]
        assert products and all(
            ("precision_type = bf16" in line or line.count("xbf16>") == 2) and line.endswith("xf32>")
            for line in products
        )
    agent = make_source(planned(overrides, "sac")).state_shape().agent
    assert {str(leaf.dtype) for leaf in jax.tree.leaves(agent)} == {"float32", "int32"}


@pytest.mark.parametrize("agent", ["dqn", "sac"])
def test_a_saved_policy_multiplies_at_the_highest_precision(agent):
    plan = planned({}, agent)
    policy = jax.eval_shape(plan.learner.policy, plan.steps.agent_shape())
    traced = plan.learner.actor.compiled_act.trace(policy, None, plan.spec.observation.zeros()[None])
    for platform in ("cuda", "tpu"):
        lines = traced.lower(lowering_platforms=(platform,)).as_text().splitlines()
        products = [line for line in lines if "stablehlo.dot_general" in line]
        assert products and all("[HIGHEST, HIGHEST]" in line for line in products)


def test_a_host_step_is_one_transfer_each_way_even_with_images():
    env = {"id": None, "entry_point": "tests.support.envs:Camera"}
    with started({"env": env, "trainer.opt_interval": 4}) as source:
        advance(source, 1)
        spies = [spy_on(source, name) for name in ("program", "act_program")]
        advance(source, 4)
        assert [len(calls) for _, calls in spies] == [3, 9]
        for (program, calls), state_out in zip(spies, (True, False), strict=True):
            assert {sum(not isinstance(x, jax.Array) for x in jax.tree.leaves(call)) for call in calls} == {1}
            results = program.trace(*calls[-1]).out_info
            assert len(jax.tree.leaves(results[1] if state_out else results)) == 1


def test_a_chunk_queues_its_blocks_without_reading_anything_back_or_copying_replay():
    with started(JAX | {"replay.capacity": 400_000}) as source:
        advance(source, 1)
        program, calls = spy_on(source.chunks, "program")
        with jax.transfer_guard("disallow"):
            advance(source, 200)
        assert len(calls) == 10  # 100 rounds of one step of the envs and two updates, ten to a block
        assert program.lower(*calls[-1]).compile().memory_analysis().temp_size_in_bytes < 400_000
