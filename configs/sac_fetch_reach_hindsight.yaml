# SAC with hindsight on FetchReach with the sparse reward, in 20,000 env steps (extra: robotics)
env:
  id: FetchReach-v4
  info_keys: [is_success]
agent:
  name: sac
  gamma: 0.95
  normalize_obs: true
  layer_norm: false
  batch_size: 256
  reward_scale: 1
  tau: 0.005
  init_ent_coef: 1
  policy_delay: 1
  max_hold: 1
  random_steps: 0
replay:
  capacity: 20_000
  hindsight: {}
trainer:
  max_opts: 19_000
