# DQN on MinAtar Breakout, in a million env steps (extra: gymnax)
env:
  id: Breakout-MinAtar
  backend: gymnax
  num_envs: 16
agent:
  name: dqn
  hidden: [128]
  batch_size: 32
  learning_rate: 5e-4
  tau: 1.0
  soft_update_interval: 250
  final_step: 100_000
  layer_norm: false
  reward_scale: 1
  max_hold: 1
replay:
  capacity: 100_000
trainer:
  max_env_steps: 1_000_000
  opt_interval: 16
  warmup_period: 5_000
  eval_interval: 5_000
  eval_episodes: 30
