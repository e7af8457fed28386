# DQN on Taxi, which takes only the actions that its info calls legal, in 60,000 env steps (Gymnasium 1.3 or later)
env:
  id: Taxi-v4
  action_mask: info.action_mask
agent:
  name: dqn
  hidden: [64]
  learning_rate: {schedule: cosine, init: 3e-3, final: 1e-4, steps: 55_000}
  gamma: 0.95
  tau: 0.05
  eps_final: 0.1
  final_step: 20_000
  layer_norm: false
  reward_scale: 1
  critic_loss: mse
replay:
  capacity: 60_000
trainer:
  max_opts: 55_000
  warmup_period: 5_000
  eval_episodes: 50
