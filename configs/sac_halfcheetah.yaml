# SAC on HalfCheetah, in 100,000 env steps; no measured score (extra: mujoco)
env:
  id: HalfCheetah-v5
agent:
  name: sac
  activation: elu
  batch_size: 128
  learning_rate: {schedule: cosine, init: 1.5e-3, final: 1e-4, steps: 90_000}
  init_ent_coef: 0.2
  hidden: [256, 256]
  layer_norm: false
  reward_scale: 1
  normalize_obs: false
  max_hold: 1
replay:
  n_step: 1
trainer:
  max_opts: 90_000
  warmup_period: 10_000
  eval_interval: 10_000
  eval_episodes: 3
