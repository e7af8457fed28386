"""Train DQN with a Flax network and an Optax optimizer of your own."""

import flax.linen as nn
import optax

import border_jax as bj


class Residual(nn.Module):
    """From a batch of observations to features. The agent adds the output layer."""

    width: int = 64

    @nn.compact
    def __call__(self, x, train):
        x = nn.Dense(self.width)(x)
        x += nn.Dense(self.width)(nn.relu(nn.Dense(self.width)(nn.LayerNorm()(x))))
        return nn.relu(x)


def main(max_opts=20_000):
    agent = bj.DQN(network=Residual(), optimizer=optax.radam(1e-3), double_dqn=True, tau=0.03, final_step=5_000)
    trainer = bj.Trainer.build(
        bj.TrainerConfig(max_opts=max_opts, eval_interval=2_000, eval_threshold=475, model_dir="runs/residual"),
        bj.EnvConfig("CartPole-v1", backend="jax"),
        replay_buffer_config=bj.ReplayBufferConfig(n_step=3),
    )
    trainer.train(agent, on_eval=lambda step, record: print(f"step {step}: return {record['eval_reward']:.0f}"))

    # A checkpoint holds no Python objects, so loading needs the agent again.
    policy = bj.load_policy("runs/residual", agent=agent)
    print("when the pole leans right:", policy([0, 0, 0.1, 0]))


if __name__ == "__main__":
    main()
