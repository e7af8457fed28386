# SAC on Playground's CartpoleBalance, which needs no download, in 80,000 env steps (extra: playground)
env:
  id: CartpoleBalance
  backend: playground
  kwargs: {impl: jax}  # Warp, the default, is for a GPU
  num_envs: 8
agent:
  name: sac
  init_ent_coef: 0.1
  tau: 0.02
  layer_norm: false
  reward_scale: 1
  normalize_obs: false
  policy_delay: 1
  max_hold: 1
replay:
  n_step: 5
trainer:
  max_opts: 19_000
  opt_interval: 4
  warmup_period: 4_000
  eval_interval: 4_000
