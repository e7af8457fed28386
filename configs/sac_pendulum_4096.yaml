# SAC on 4,096 JAX Pendulums at once, the shape of a run for an accelerator, in 1.3 million env steps
env:
  id: Pendulum-v1
  backend: jax
  num_envs: 4096
agent:
  name: sac
  batch_size: 8192
  learning_rate: 3e-3
  gamma: 0.98
  tau: 0.03
  layer_norm: false
  reward_scale: 1
  normalize_obs: false
  init_ent_coef: 1
  policy_delay: 1
  max_hold: 1
replay:
  n_step: 1
  capacity: 1_000_000
trainer:
  max_opts: 1_200
  opt_interval: 1024  # four updates for each step of all envs
  warmup_period: 40_960
  eval_interval: 200
  record_interval: 100
