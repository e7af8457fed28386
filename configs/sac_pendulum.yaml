# SAC on Pendulum
env:
  id: Pendulum-v1
agent:
  name: sac
  hidden: [64, 64]
  learning_rate: 1e-3
trainer:
  max_opts: 19_000
