# As dqn_gymnasium, but 16 updates follow each 16 steps.
seed: 0
env:
  id: CartPole-v1
  num_envs: 1
agent:
  name: dqn
  hidden: [64, 64]
  activation: relu
  learning_rate: 0.001
  batch_size: 64
  gamma: 0.99
  critic_loss: huber
  max_grad_norm: 10  # SB3 cannot skip clipping, so we do not either
  double_dqn: false
  tau: 1.0
  soft_update_interval: 250
  eps_start: 0.05  # constant, so that runs of different lengths act greedily equally often
  eps_final: 0.05
  layer_norm: false
  reward_scale: 1
  normalize_obs: false
  max_hold: 1
replay:
  n_step: 1
  capacity: 100000
trainer:
  max_opts: 50000
  opt_interval: 1
  steps_per_block: 16
  warmup_period: 500
  record_interval: 1000
  eval_interval: null
  save_interval: null
