"""An agent behind its chain of transforms: the learner updates it, and the actor acts with it."""
