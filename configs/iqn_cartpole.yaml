# IQN on CartPole, in 21,000 env steps
env:
  id: CartPole-v1
agent:
  name: iqn
  batch_size: 32
  normalize_obs: true
  learning_rate: {schedule: cosine, init: 1e-3, final: 1e-5, steps: 20_000}
  n_cosines: 32
  n_act_quantiles: 8
  final_step: 5_000
  reward_scale: 1
  double_dqn: false
  max_hold: 1
replay:
  capacity: 30_000
  n_step: 5
trainer:
  max_opts: 20_000
  eval_interval: 5_000
  eval_episodes: 30
