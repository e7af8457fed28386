# DQN on CartPole
env:
  id: CartPole-v1
agent:
  name: dqn
  hidden: [128, 128]
  learning_rate: {schedule: linear, init: 1e-3, final: 1e-5, steps: 49_000}
  double_dqn: true
  eps_final: 0.04
  final_step: 8_000
replay:
  n_step: 3
trainer:
  max_opts: 49_000
