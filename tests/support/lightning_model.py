"""A model that records its batches, and a quiet trainer for it."""

import lightning
import torch


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = torch.nn.Linear(3 * 16 * 16, 22), []

    def forward(self, images):
        return self.layer(images.flatten(1))

    def training_step(self, batch, _):
        self.seen.append([*batch, self.current_epoch])
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

    def predict_step(self, batch, _):
        return batch[1]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-3)


def trainer(*callbacks, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saving = {"callbacks": list(callbacks), "enable_checkpointing": bool(callbacks)}
    return lightning.Trainer(accelerator="cpu", **saving, **quiet, **options)
