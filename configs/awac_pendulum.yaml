# AWAC on Pendulum, online, in 20,000 env steps; no measured score
env:
  id: Pendulum-v1
agent:
  name: awac
  batch_size: 64
  learning_rate: 2e-3
  gamma: 0.98
  inv_lambda: 10
  layer_norm: false
  reward_scale: 1
  normalize_obs: false
  max_hold: 1
  random_steps: 0
replay:
  n_step: 1
  capacity: 20_000
trainer:
  max_opts: 19_000
  eval_interval: 5_000
