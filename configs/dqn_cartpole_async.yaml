# DQN on CartPole with 2 actors, in 31,000 env steps
env:
  id: CartPole-v1
agent:
  name: dqn
  hidden: [64, 64]
  layer_norm: true
  normalize_obs: true
  learning_rate: {schedule: cosine, init: 1e-3, final: 1e-5, steps: 30_000}
  double_dqn: true
  tau: 0.01
  final_step: 5_000
replay:
  capacity: 50_000
  n_step: 5
trainer:
  max_opts: 30_000
  eval_interval: 10_000
  warmup_period: 1_000
  record_interval: 1_000
  sync_interval: 100
actors:
  count: 2
  n_buffer: 50
