# FlashSAC, narrowed for one CPU core, on HalfCheetah in 100,000 env steps (extra: mujoco)
env:
  id: HalfCheetah-v5
agent:
  name: flashsac
  hidden: [64, 64]
  critic_hidden: [96, 96]
  expansion: 2
  n_atoms: 51
  gamma: 0.98
  batch_size: 128
  n_updates_per_opt: 2
  learning_rate: {schedule: cosine, init: 2e-3, final: 2e-4, steps: 180_000}
  normalize_obs: false
replay:
  n_step: 1
trainer:
  max_opts: 90_000
  warmup_period: 10_000
  eval_interval: 5_000
  eval_episodes: 3
