# The RL Baselines3 Zoo's settings for FetchReach. The peers normalise with VecNormalize, as it does.
seed: 0
env:
  id: FetchReach-v4
  num_envs: 1
agent:
  name: sac
  hidden: [64, 64]
  learning_rate: 0.001
  batch_size: 256
  gamma: 0.95
  n_critics: 2
  tau: 0.005
  normalize_obs: true
  layer_norm: false
  reward_scale: 1
  init_ent_coef: 1
  policy_delay: 1
  max_hold: 1
  random_steps: 0
replay:
  capacity: 100000
  hindsight: {strategy: future, n_goals: 4}
trainer:
  max_opts: 3000
  opt_interval: 1
  warmup_period: 1000
  record_interval: 1000
  eval_interval: null
  save_interval: null
