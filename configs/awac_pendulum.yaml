# AWAC on Pendulum, online, in 20,000 env steps; no measured score
env:
  id: Pendulum-v1
agent:
  name: awac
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
