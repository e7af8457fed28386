"""SAC from pixels and proprioception: what a shared encoder saves on an update, and that it learns."""

import argparse
import statistics

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from harness import describe_machine, print_machine, print_table
from our_speed import prepare

import border_jax as bj


class Reach:
    """Only the camera shows the goal, and only the joints tell where the hand is. A step pays minus their distance."""

    action_space, max_episode_steps = spaces.Box(-1, 1, (2,)), 10

    def __init__(self, side):
        self.observation_space = spaces.Dict(
            camera=spaces.Box(0, 255, (side, side, 3), np.uint8), joints=spaces.Box(-1, 1, (2,))
        )
        self.pixels = np.stack(np.meshgrid(*[np.linspace(-1, 1, side)] * 2), -1)

    def reset(self, key):
        state = jax.random.uniform(key, (2, 2), minval=-0.7, maxval=0.7)
        return state, self.observe(*state)

    def step(self, key, state, action):
        hand, goal = jnp.clip(state[0] + 0.3 * action, -1, 1), state[1]
        distance = jnp.linalg.norm(hand - goal)
        return jnp.stack([hand, goal]), self.observe(hand, goal), -distance, False, False, {"distance": distance}

    def observe(self, hand, goal):
        spot = jnp.linalg.norm(self.pixels - goal, axis=-1, keepdims=True) < 0.25
        return {"camera": jnp.tile(spot, 3).astype(np.uint8) * 255, "joints": hand}


def config(side: int, **agent) -> dict:
    return {
        "env": {"entry_point": Reach, "backend": "jax", "kwargs": {"side": side}, "info_keys": ["distance"]},
        "agent": {"name": "sac", "batch_size": 32, **agent},
        "replay": {"capacity": 5_000},
        "trainer": {"max_opts": 3_000, "warmup_period": 500, "eval_episodes": 100},
    }


def speed() -> None:
    sides = {
        "A CNN for each network": {},
        "`share_encoder`": {"share_encoder": True},
        "And `augment: shift`": {"share_encoder": True, "augment": "shift"},
    }
    measures = [prepare(config(84, **agent)) for agent in sides.values()]
    rounds = [[measure(2)["opt_steps_per_sec"] for measure in measures] for _ in range(3)]
    rows = [
        [name, *(f"{rates[side]:.1f}" for rates in rounds), f"{statistics.median(r[side] / r[0] for r in rounds):.2f}x"]
        for side, name in enumerate(sides)
    ]
    print_table(["Updates a second, 84 by 84", "Round 1", "Round 2", "Round 3", "Ratio"], rows)


def learning(seeds: list[int]) -> None:
    settings = config(
        40, share_encoder=True, augment="shift", hidden=[64, 64], learning_rate=1e-3, gamma=0.8, init_ent_coef=0.05
    )
    trainer = bj.Trainer.build(
        bj.TrainerConfig(**settings["trainer"]), settings["env"], None, None, bj.ReplayBufferConfig(5_000)
    )
    for seed in seeds:
        trainer.train(bj.Agent.from_dict(settings["agent"]), recorder := bj.MemoryRecorder(), seed)
        print(
            f"Seed {seed}: the hand ends {recorder.series('eval_distance')[-1][1]:.3f} from the goal; "
            "at best 0.54 without the camera"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "learning"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    arguments = parser.parse_args()
    speed() if arguments.part == "speed" else learning(arguments.seeds)
    print_machine(describe_machine())
