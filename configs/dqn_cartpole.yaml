# DQN on CartPole, in 50,000 env steps
env:
  id: CartPole-v1
agent:
  name: dqn
  hidden: [64, 64]
  learning_rate: {schedule: cosine, init: 1e-3, final: 1e-5, steps: 49_000}
  critic_loss: huber
  double_dqn: true
  tau: 0.01
  final_step: 5_000
replay:
  capacity: 50_000
  n_step: 5
trainer:
  max_opts: 49_000
  eval_interval: 7_000
