"""Each epoch's figures, as a line on the terminal and in TensorBoard."""

from ldsnet.runs.folder import RunFolder
from ldsnet.runtime.text import duration
from ldsnet.structures import Epoch
from ldsnet.tasks.learner import Learner
from ldsnet.training.checkpoint import Progress


class EpochLog:
    def __init__(
        self, learner: Learner, folder: RunFolder, metric: str, epochs: int, progress: Progress
    ) -> None:
        self.terminal, self.metric, self.epochs = learner.context.terminal, metric, epochs
        self.cross_validates = learner.recipe.is_closed_form
        self.recomputes = learner.recipe.refit != "off" and not self.cross_validates
        self.writer = None
        if learner.recipe.tensorboard and learner.world.is_main:
            from torch.utils.tensorboard import SummaryWriter

            # The epochs from here on replace what a stopped run had logged for them.
            purge_from = progress.epoch if progress.history else None
            self.writer = SummaryWriter(str(folder.path / "tensorboard"), purge_step=purge_from)

    def add(self, epoch: Epoch) -> None:
        self.terminal.say(self._line(epoch), "green" if epoch.best else None)
        if self.writer:
            scalars = {
                "train/loss": epoch.train_loss,
                f"val/{self.metric}": epoch.score,
                f"val/{self.metric}_before_refit": epoch.score_before,
                "val/loss": epoch.loss,
                f"test/{self.metric}": epoch.test_score,
                f"test/{self.metric}_before_refit": epoch.test_score_before,
            }
            for name, value in scalars.items():
                if value is not None:
                    self.writer.add_scalar(name, value, epoch.epoch)
            self.writer.flush()

    def close(self) -> None:
        if self.writer:
            self.writer.close()

    def _line(self, epoch: Epoch) -> str:
        def change(before: float | None, after: float, form: str) -> str:
            return (
                f"{before:{form}} → {after:{form}}"
                if before is not None and epoch.refit
                else f"{after:{form}}"
            )

        parts = [
            f"epoch {epoch.epoch:>{len(str(self.epochs))}}/{self.epochs}",
            f"{duration(epoch.seconds):>8}",
        ]
        if self.cross_validates:
            parts = [f"{duration(epoch.seconds):>8}"]
        parts.append("closed form" if epoch.train_loss is None else f"train loss {epoch.train_loss:5.3f}")
        form = ".1%" if self.metric == "accuracy" else ".3f"
        if epoch.test_score is not None:
            parts.append(f"test {self.metric} {change(epoch.test_score_before, epoch.test_score, form)}")
        if epoch.score is not None:
            source = "cross-validated" if self.cross_validates else "val"
            parts.append(f"{source} {self.metric} {change(epoch.score_before, epoch.score, form)}")
        if epoch.loss is not None:
            parts.append(f"loss {change(epoch.loss_before, epoch.loss, '.3f')}")
        if self.recomputes and (epoch.refit or epoch.score is not None):
            parts.append(f"({epoch.refit or 'recomputing did not help'})")
        if epoch.best:
            parts.append("saved")
        return "  ".join(parts)
