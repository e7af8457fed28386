# SAC on continuous LunarLander, in 100,000 env steps; no measured score (extra: box2d)
env:
  id: LunarLanderContinuous-v3
agent:
  name: sac
  learning_rate: 7e-4
  tau: 0.01
replay:
  n_step: 3
trainer:
  max_opts: 95_000
  warmup_period: 5_000
  eval_interval: 10_000
