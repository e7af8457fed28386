# SAC on HalfCheetah, in 100,000 env steps (extra: mujoco)
env:
  id: HalfCheetah-v5
agent:
  name: sac
  batch_size: 128
  learning_rate: 1e-3
  layer_norm: true
  normalize_obs: true
  n_min_critics: 2
  init_ent_coef: 0.2
  tau: 0.01
trainer:
  max_opts: 95_000
  warmup_period: 5_000
  eval_interval: 10_000
  eval_episodes: 5
