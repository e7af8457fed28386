"""Train SAC on a Gymnasium env of your own, with Dict observations."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import border_jax as bj


class Reach(gym.Env):
    """Steer a point to a goal."""

    observation_space = spaces.Dict(position=spaces.Box(-1, 1, (2,)), goal=spaces.Box(-1, 1, (2,)))
    action_space = spaces.Box(-0.2, 0.2, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)  # drawing only from `np_random` lets a run resume exactly
        self.position, self.goal = self.np_random.uniform(-1, 1, (2, 2))
        return {"position": self.position, "goal": self.goal}, {}

    def step(self, action):
        self.position = np.clip(self.position + action, -1, 1)
        distance = np.linalg.norm(self.goal - self.position)
        return {"position": self.position, "goal": self.goal}, -distance, False, False, {"is_success": distance < 0.1}


def main(max_opts=2_000):
    env = bj.EnvConfig(entry_point=Reach, max_episode_steps=20, info_keys=["is_success"])
    trainer = bj.Trainer.build(bj.TrainerConfig(max_opts=max_opts, eval_interval=500, model_dir="runs/reach"), env)
    trainer.train(
        bj.SAC(hidden=(64, 64), batch_size=64, learning_rate=2e-3, gamma=0.9),
        bj.TensorboardRecorder("runs/reach/tensorboard"),
        on_eval=lambda step, record: print(f"step {step}: {record['eval_is_success']:.0%} of goals reached"),
    )

    policy = bj.load_policy("runs/reach")
    print("towards the upper right:", policy({"position": [0, 0], "goal": [0.5, 0.5]}))


if __name__ == "__main__":
    main()
