# SAC with hindsight on PointMaze's U with the sparse reward, in 100,000 env steps (extra: robotics)
env:
  id: PointMaze_UMaze-v3
  info_keys: [success]  # at the goal when the episode ends
agent:
  name: sac
  hidden: [96, 96]
  tau: 0.02
  normalize_obs: true
  init_ent_coef: 0.1
  layer_norm: false
  reward_scale: 1
  policy_delay: 1
  max_hold: 1
replay:
  n_step: 3
  hindsight: {}
trainer:
  max_opts: 45_000
  opt_interval: 2
  warmup_period: 10_000
  eval_interval: 15_000
