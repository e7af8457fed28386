# SAC on FetchReach with the dense reward, in 11,000 env steps (extra: robotics)
env:
  id: FetchReachDense-v4
  obs_keys: [observation, desired_goal]
  info_keys: [is_success]
agent:
  name: sac
  hidden: [64, 64]
  batch_size: 96
  learning_rate: 1e-3
  gamma: 0.9
  normalize_obs: true
  init_ent_coef: 0.05
  reward_scale: 10
replay:
  capacity: 20_000
trainer:
  max_opts: 10_000
  eval_interval: 10_000
