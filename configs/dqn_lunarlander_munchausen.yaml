# Munchausen DQN on LunarLander, in 100,000 env steps (extra: box2d)
env:
  id: LunarLander-v3
agent:
  name: dqn
  munchausen: {}
  hidden: [96, 96]
  batch_size: 120
  learning_rate: {schedule: cosine, init: 1e-3, final: 5e-5, steps: 99_000}
  dueling: true
  gamma: 0.995
  tau: 0.03
  eps_final: 0.02
  final_step: 30_000
  reward_scale: 1
  normalize_obs: false
  critic_loss: mse
  max_hold: 1
replay:
  capacity: 50_000
trainer:
  max_opts: 99_000
  eval_interval: 5_000
  eval_episodes: 16
