# IQL on the Adroit pen, offline from human demonstrations; no measured score
dataset:
  minari: D4RL/pen/human-v2
agent:
  name: iql
  hidden: [256, 256]
  # The actor alone has dropout and a decaying learning rate.
  network: {target: "border_jax.nn.modules:MLP", kwargs: {hidden: [256, 256], dropout: 0.1}}
  learning_rate: {schedule: cosine, init: 3e-4, final: 0, steps: 1_000_000}
  critic_learning_rate: 3e-4
  batch_size: 256
  tau: 0.005
  inv_lambda: 0.5
  layer_norm: false
  reward_scale: 1
  normalize_obs: false
trainer:
  max_opts: 1_000_000
  eval_interval: 20_000
