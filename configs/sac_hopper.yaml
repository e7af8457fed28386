# SAC on Hopper, in 100,000 env steps (extra: mujoco)
env:
  id: Hopper-v5
agent:
  name: sac
  hidden: [128, 128]
  batch_size: 128
  learning_rate: 1e-3
  layer_norm: true
  normalize_obs: true
  init_ent_coef: 0.2
  tau: 0.01
replay:
  n_step: 3
trainer:
  max_opts: 95_000
  warmup_period: 5_000
