# The paper's sizes. An optimization step is two epochs over 4,096 new env steps.
seed: 0
env:
  id: Breakout-MinAtar
  backend: gymnax
  num_envs: 128
agent:
  name: pqn
  hidden: [128]
  batch_size: 128
  rollout: 32
  n_epochs: 2
  reward_scale: 1
  normalize_obs: false
  max_hold: 1
trainer:
  max_opts: 40
  record_interval: 10
