# PQN on MinAtar Breakout, in five million env steps (extra: gymnax)
env:
  id: Breakout-MinAtar
  backend: gymnax
  num_envs: 128
agent:
  name: pqn
  hidden: [128]
  batch_size: 128
  learning_rate: {schedule: linear, init: 1e-3, final: 0, steps: 78_000}
  eps_final: 0.01
  final_step: 1_000_000
  normalize_obs: false
  max_hold: 1
trainer:
  max_env_steps: 5_000_000
  eval_episodes: 30
