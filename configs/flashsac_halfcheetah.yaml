# FlashSAC, narrowed for one CPU core, on HalfCheetah in 100,000 env steps (extra: mujoco)
env:
  id: HalfCheetah-v5
agent:
  name: flashsac
  hidden: [64, 64]
  critic_hidden: [64, 64]
  expansion: 2
  n_atoms: 51
  batch_size: 128
  learning_rate: {schedule: cosine, init: 2e-3, final: 2e-4, steps: 95_000}
  normalize_obs: false
replay:
  n_step: 1
trainer:
  max_opts: 95_000
  warmup_period: 5_000
  eval_interval: 5_000
  eval_episodes: 3
