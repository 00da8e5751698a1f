"""What is minimised: a loss of scores against a target, plus a penalty, on scaled columns. Nothing here reads data."""

from .loss import Loss, loss_for
from .penalty import Penalty
from .scaling import Scaling
from .target import Labels, Shares, Target

__all__ = ["Labels", "Loss", "Penalty", "Scaling", "Shares", "Target", "loss_for"]
