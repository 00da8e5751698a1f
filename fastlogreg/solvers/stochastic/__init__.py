"""Stochastic gradient descent: a `learner` holds the state, and `epochs` walks it through the rows."""
