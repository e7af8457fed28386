"""DQN on a slow CartPole, with four actors that each explore at their own rate."""

import argparse
import time

import gymnasium as gym

import border_jax as bj


class Slow(gym.Wrapper):
    """Stands in for a simulator that takes 2 ms a step."""

    def step(self, action):
        time.sleep(0.002)
        return super().step(action)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30_000, help="optimization steps")
    parser.add_argument("--actors", type=int, default=4)
    parser.add_argument("--out", default="runs/async_actors")
    args = parser.parse_args()

    trainer = bj.AsyncTrainer.build(
        bj.AsyncTrainerConfig(max_opts=args.steps, warmup_period=1_000, sync_interval=100, model_dir=args.out),
        env_config_train=lambda: Slow(gym.make("CartPole-v1")),
        env_config_eval=bj.EnvConfig("CartPole-v1"),
        replay_buffer_config=bj.ReplayBufferConfig(n_step=3),
        actor_manager_config=bj.ActorManagerConfig(count=args.actors, n_buffer=50, eps_final=(0.01, 0.2)),
    )
    trainer.train(
        bj.DQN(hidden=(128, 128), double_dqn=True),
        bj.TensorboardRecorder(f"{args.out}/tensorboard"),
        on_eval=lambda step, record: print(f"step {step}: return {record['eval_reward']:.0f}"),
    )


# Each actor imports this file again.
if __name__ == "__main__":
    main()
