# DQN on LunarLander, in 100,000 env steps (extra: box2d)
env:
  id: LunarLander-v3
agent:
  name: dqn
  hidden: [120, 120]
  batch_size: 96
  learning_rate: {schedule: cosine, init: 1e-3, final: 5e-5, steps: 99_000}
  double_dqn: true
  dueling: true
  tau: 0.01
  eps_final: 0.05
  final_step: 12_000
replay:
  capacity: 100_000
  n_step: 5
trainer:
  max_opts: 99_000
  eval_interval: 10_000
  eval_episodes: 16
