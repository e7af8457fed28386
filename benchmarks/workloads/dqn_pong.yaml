# The Nature CNN on stacked Atari frames.
seed: 0
env:
  id: "ale_py:ALE/Pong-v5"
  num_envs: 1
  atari: {}
  frame_stack: 4
agent:
  name: dqn
  hidden: [512]
  activation: relu
  learning_rate: 0.0001
  batch_size: 32
  gamma: 0.99
  critic_loss: huber
  max_grad_norm: 10  # SB3 cannot skip clipping, so we do not either
  double_dqn: false
  tau: 1.0
  soft_update_interval: 25
  eps_start: 0.05  # constant, so that runs of different lengths act greedily equally often
  eps_final: 0.05
  layer_norm: false
  reward_scale: 1
  max_hold: 1
replay:
  n_step: 1
  capacity: 10000
trainer:
  max_opts: 120
  opt_interval: 4
  warmup_period: 500
  record_interval: 40
  eval_interval: null
  save_interval: null
