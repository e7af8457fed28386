# SAC with hindsight on FetchReach with the sparse reward, in 20,000 env steps (extra: robotics)
env:
  id: FetchReach-v4
  info_keys: [is_success]
agent:
  name: sac
  hidden: [64, 64]
  learning_rate: 1e-3
  gamma: 0.95
  normalize_obs: true
replay:
  capacity: 20_000
  hindsight: {}
trainer:
  max_opts: 19_000
