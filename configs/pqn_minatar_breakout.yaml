# PQN on MinAtar Breakout, in five million env steps (extra: gymnax); no measured score
env:
  id: Breakout-MinAtar
  backend: gymnax
  num_envs: 128
agent:
  name: pqn
  hidden: [128]
  batch_size: 128
  learning_rate: {schedule: linear, init: 5e-4, final: 0, steps: 78_000}
  final_step: 500_000
  max_hold: 1
trainer:
  max_env_steps: 5_000_000
  eval_episodes: 30
