# IQN on Atari Seaquest, in 10 million env steps, meant for a GPU; no measured score (extra: atari)
env:
  id: ALE/Seaquest-v5
  kwargs: {repeat_action_probability: 0.0}
  atari: {}
  frame_stack: 4
agent:
  name: iqn
  hidden: [512]
  batch_size: 32
  learning_rate: 5e-5
  max_grad_norm: 10
  tau: 1.0
  soft_update_interval: 2_000
  eps_final: 0.01
  final_step: 1_000_000
  layer_norm: false
  reward_scale: 1
  double_dqn: false
  max_hold: 1
replay:
  n_step: 1
  capacity: 1_000_000
trainer:
  max_env_steps: 10_000_000
  opt_interval: 4
  warmup_period: 50_000
  eval_interval: 100_000
  eval_episodes: 5
  record_interval: 5_000
  save_interval: 250_000
  keep_checkpoints: 2
