"""Give vouchers to the customers who answer best to them, and to no more than four of a day's twenty."""

import gymnasium as gym
import numpy as np

import border_jax as bj


class Shop(gym.Env):
    """A voucher brings in as much as the customer is keen, so with no limit everyone would get one."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.served, self.keenness = 0, self.np_random.random(1, np.float32)
        return self.keenness, {}

    def step(self, action):
        reward = action * float(self.keenness[0])
        self.served, self.keenness = self.served + 1, self.np_random.random(1, np.float32)
        return self.keenness, reward, False, self.served == 20, {"vouchers": action}


def main(max_env_steps=15_000):
    settings = {"constraints": {"vouchers": 4}, "trainer.max_env_steps": max_env_steps}
    summary = bj.train(f"{__name__}:Shop", settings, out="runs/vouchers")
    print(summary["verdict_reason"])
    keenness = np.linspace(0, 1, 101)
    print("A voucher goes to those from", keenness[bj.load_policy("runs/vouchers")(keenness[:, None]).argmax()])


if __name__ == "__main__":
    main()
