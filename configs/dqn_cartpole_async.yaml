# DQN on CartPole with 2 actors, in 50,000 env steps
env:
  id: CartPole-v1
agent:
  name: dqn
  normalize_obs: true
  learning_rate: {schedule: cosine, init: 1e-3, final: 1e-5, steps: 49_000}
  tau: 0.03
  final_step: 5_000
  reward_scale: 1
  critic_loss: mse
  max_hold: 1
replay:
  capacity: 10_000  # a short memory keeps the policy moving; with a long one, some seeds drift for good
trainer:
  max_opts: 49_000
  eval_interval: 5_000
  warmup_period: 1_000
  record_interval: 1_000
  sync_interval: 100
actors:
  count: 2
  n_buffer: 50
