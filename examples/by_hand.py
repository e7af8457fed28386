"""Drive the trainer from a loop of your own, one env step at a time."""

from contextlib import closing
from statistics import mean

import border_jax as bj


def main(max_opts=12_000):
    agent = bj.DQN(hidden=(64, 64), learning_rate=1e-3, double_dqn=True, final_step=5_000)
    trainer = bj.Trainer.build(
        bj.TrainerConfig(warmup_period=200),
        bj.EnvConfig("CartPole-v1"),
        replay_buffer_config=bj.ReplayBufferConfig(n_step=3),
    )
    returns = []
    with closing(trainer):
        state = trainer.init(agent, seed=0)
        while state.opt_steps < max_opts:
            state, record = trainer.train_step(agent, state)  # the old state is used up
            if record and "episode_return" in record:  # there is no record in warm-up
                returns.append(record["episode_return"])
                print(f"step {state.opt_steps}: mean return of the last 10 episodes {mean(returns[-10:]):.0f}")


if __name__ == "__main__":
    main()
