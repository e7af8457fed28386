# SAC on FetchReach with the dense reward, in 11,000 env steps (extra: robotics)
env:
  id: FetchReachDense-v4
  obs_keys: [observation, desired_goal]
  info_keys: [is_success]
agent:
  name: sac
  batch_size: 96
  gamma: 0.9
  normalize_obs: true
  init_ent_coef: 0.05
  reward_scale: 10
  layer_norm: false
  tau: 0.005
  policy_delay: 1
  max_hold: 1
  random_steps: 0
replay:
  n_step: 1
  capacity: 20_000
trainer:
  max_opts: 10_000
  eval_interval: 10_000
