# DQN on Acrobot, in 100,000 env steps
env:
  id: Acrobot-v1
agent:
  name: dqn
  hidden: [96, 96]
  batch_size: 96
  learning_rate: {schedule: cosine, init: 2e-3, final: 1e-5, steps: 49_500}
  double_dqn: true
  dueling: true
  layer_norm: true
  tau: 0.03
  eps_final: 0.05
  final_step: 12_000
  normalize_obs: true
replay:
  capacity: 50_000
  n_step: 3
trainer:
  max_opts: 49_500
  opt_interval: 2
  eval_interval: 10_000
  eval_episodes: 32
