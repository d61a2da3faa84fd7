"""What a run records as it trains."""

from dataclasses import dataclass


@dataclass
class Epoch:
    """One epoch's figures. Epoch 0 is the closed-form head, before any gradient step."""

    epoch: int
    seconds: float  # since the run began, less the time for which it was stopped
    train_loss: float | None = None
    score: float | None = None  # validation accuracy or mAP, after recomputation; None with no validation
    loss: float | None = None  # validation loss likewise, calibrated; None for detectors
    score_before: float | None = None  # the same two before recomputation; None where there was none
    loss_before: float | None = None
    refit: str | None = None  # the update that recomputation kept, in words; None if it kept none
    refit_seconds: float = 0.0
    best: bool = False  # this epoch's model became the run's model
