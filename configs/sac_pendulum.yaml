# SAC with its defaults on Pendulum, in 20,000 env steps
env:
  id: Pendulum-v1
agent:
  name: sac
trainer:
  max_opts: 19_000
