# SAC on Pendulum with 2 actors, in 20,000 env steps
env:
  id: Pendulum-v1
agent:
  name: sac
  batch_size: 64
  learning_rate: 2e-3
  gamma: 0.98
  layer_norm: false
  reward_scale: 1
  normalize_obs: false
  init_ent_coef: 1
  policy_delay: 1
  max_hold: 1
  random_steps: 0
replay:
  n_step: 1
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
