"""The steady rate, per seed, of Rejax's DQN on a border-jax workload.

Rejax fixes the network to 64x64 and the loss to the squared error; the workloads follow it. It samples
without replacement, at a cost that grows with the replay's capacity, so it is given our sampling.
"""

import time

import jax
import jax.numpy as jnp
import rejax
import rejax.buffers

TIMED_STEPS_OVER_ALL_SEEDS = 16_000
MIN_TIMED_STEPS = 2_000


def sample_with_replacement(buffer, num: int, rng):
    rows = jax.random.randint(rng, (num,), 0, buffer.num_entries)
    return jax.tree.map(lambda column: column[rows], buffer.data)


def build_algorithm(config: dict, timed_steps: int) -> rejax.DQN:
    agent, trainer = config["agent"], config["trainer"]
    return rejax.DQN.create(
        env=config["env"]["id"],
        num_envs=config["env"]["num_envs"],
        agent_kwargs={"activation": agent["activation"]},
        learning_rate=agent["learning_rate"],
        batch_size=agent["batch_size"],
        gamma=agent["gamma"],
        ddqn=agent["double_dqn"],
        num_epochs=1,
        polyak=1 - agent["tau"],
        target_update_freq=agent["soft_update_interval"],
        eps_start=agent["eps_start"],
        eps_end=agent["eps_final"],
        buffer_size=config["replay"]["capacity"],
        fill_buffer=trainer["warmup_period"],
        # The first interval holds the warm-up and is not timed.
        total_timesteps=trainer["record_interval"] + timed_steps,
        eval_freq=trainer["record_interval"],
        skip_initial_evaluation=True,
    )


def prepare(config: dict):
    """Returns a function that measures. Its length is compiled in, so it ignores the seconds that it is given."""
    rejax.buffers.ReplayBuffer.sample = sample_with_replacement
    seeds = jnp.asarray(config["seed"])
    times_by_step = {}

    def note_time(step) -> None:
        times_by_step[int(step)] = time.perf_counter()

    # The clock takes the evaluation's place inside one whole run. Timing separate calls would batch the step
    # counter under vmap, which turns Rejax's conditionals into copies of its whole state.
    algorithm = build_algorithm(config, max(TIMED_STEPS_OVER_ALL_SEEDS // seeds.size, MIN_TIMED_STEPS)).replace(
        eval_callback=lambda _algorithm, state, _key: jax.debug.callback(note_time, state.global_step)
    )

    def train(seed):
        return algorithm.train(jax.random.PRNGKey(seed))

    program = jax.jit(jax.vmap(train) if seeds.ndim else train).lower(seeds).compile()

    def measure(seconds: float = 0) -> dict:
        jax.block_until_ready(program(seeds))
        jax.effects_barrier()
        first, last = min(times_by_step), max(times_by_step)
        rate = (last - first) / (times_by_step[last] - times_by_step[first])
        return {"opt_steps_per_sec": rate, "device": jax.devices()[0].device_kind}

    return measure


def main(config: dict) -> dict:
    return prepare(config)()
