# TD3 on Pendulum, in 20,000 env steps
env:
  id: Pendulum-v1
agent:
  name: td3
  batch_size: 64
  learning_rate: 2e-3
  gamma: 0.98
  tau: 0.02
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
