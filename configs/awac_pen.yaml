# AWAC on the Adroit pen, offline from human demonstrations; no measured score
dataset:
  minari: D4RL/pen/human-v2
agent:
  name: awac
  hidden: [256, 256]
  learning_rate: 3e-4
  weight_decay: 1e-4
  batch_size: 1024
  tau: 0.005
  inv_lambda: 2
  layer_norm: false
  reward_scale: 1
  normalize_obs: false
trainer:
  max_opts: 25_000
