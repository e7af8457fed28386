# SAC on Pendulum with 2 actors, in 20,000 env steps
env:
  id: Pendulum-v1
agent:
  name: sac
  hidden: [64, 64]
  batch_size: 64
  learning_rate: 2e-3
  gamma: 0.98
  tau: 0.01
replay:
  capacity: 20_000
trainer:
  max_opts: 19_000
  eval_interval: 5_000
  warmup_period: 1_000
  record_interval: 1_000
  sync_interval: 100
actors:
  count: 2
  n_buffer: 50
