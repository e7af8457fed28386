# Ajax's sizes of a memory, on a JAX env.
seed: 0
env:
  id: Pendulum-v1
  backend: jax
  num_envs: 1
agent:
  name: sac
  hidden: [64, 64]
  activation: relu
  learning_rate: 0.0003
  batch_size: 32
  memory: {size: 64, length: 16, burn_in: 8}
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
  max_opts: 1000
  record_interval: 200
  opt_interval: 1
  warmup_period: 500
  eval_interval: null
  save_interval: null
