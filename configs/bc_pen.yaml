# Behaviour cloning on the Adroit pen, from human demonstrations; no measured score
dataset:
  minari: D4RL/pen/human-v2
agent:
  name: bc
  hidden: [256, 256]
  learning_rate: 3e-4
  batch_size: 256
  normalize_obs: true
trainer:
  max_opts: 100_000
