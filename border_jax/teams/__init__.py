"""PettingZoo's envs, in which several agents act. A step of ours is one decision of one learner."""
