# RLtools' sizes on a host env.
seed: 0
env:
  id: Pendulum-v1
  num_envs: 1
agent:
  name: sac
  hidden: [64, 64]
  activation: relu
  learning_rate: 0.001
  batch_size: 100
  gamma: 0.99
  critic_loss: mse
  n_critics: 2
  tau: 0.005
  ent_coef: auto
  policy_delay: 1
  layer_norm: false
  reward_scale: 1
  normalize_obs: false
  init_ent_coef: 1
  max_hold: 1
  random_steps: 0
replay:
  n_step: 1
  capacity: 100000
trainer:
  max_opts: 10000
  opt_interval: 1
  warmup_period: 500
  record_interval: 250
  eval_interval: null
  save_interval: null
