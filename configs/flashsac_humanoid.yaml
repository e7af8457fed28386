# FlashSAC with its authors' settings for one env, on Humanoid; for a GPU; no measured score (extra: mujoco)
env:
  id: Humanoid-v5
agent:
  name: flashsac
  learning_rate: {schedule: cosine, init: 3e-4, final: 1.5e-4, steps: 990_000}
  normalize_obs: false
replay:
  n_step: 1
  capacity: 1_000_000
trainer:
  max_opts: 990_000
  warmup_period: 10_000
  eval_interval: 50_000
