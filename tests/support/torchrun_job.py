"""DDP training under accelerate that logs what it sees: IMAGES FOLDER [STEP], where it is killed after STEP."""

import hashlib
import json
import os
import signal
import sys
import time
from pathlib import Path

import torch
from accelerate import Accelerator

import gpuloader as gl
from gpuloader.plugins.torch import DataLoader

folder, last_step = Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else None
paths = sorted(Path(sys.argv[1]).iterdir()) * 3
images = gl.image_files(paths, range(len(paths))).shuffle().map(gl.decode(), gl.random_resized_crop(4), gl.normalize())
loader = DataLoader(images.batch(6 // int(os.environ["WORLD_SIZE"]), drop_remainder=True))

accelerator = Accelerator(cpu=True)
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, len(paths)))
model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1, momentum=0.9), loader)
network, step, checkpoint = accelerator.unwrap_model(model), 0, folder / "checkpoint.pt"
if checkpoint.exists():
    step, *states = torch.load(checkpoint)
    for part, state in zip((network, optimizer, loader), states, strict=True):
        part.load_state_dict(state)

with (folder / f"seen {accelerator.process_index} from {step}").open("w", buffering=1) as log:
    for epoch in range(loader.state_dict()["epoch"], 3):
        loader.sampler.set_epoch(epoch)
        for inputs, labels in loader:
            optimizer.zero_grad()
            accelerator.backward(torch.nn.functional.cross_entropy(model(inputs), labels))
            optimizer.step()
            step += 1
            for image, label in zip(inputs.numpy(), labels.tolist(), strict=True):
                print(json.dumps([step, label, hashlib.sha256(image).hexdigest()]), file=log)
            if step % 7 == 0 and accelerator.is_main_process:
                torch.save([step, network.state_dict(), optimizer.state_dict(), loader.state_dict()], checkpoint)
            if step == last_step:
                os.kill(os.getpid(), signal.SIGKILL)
if accelerator.is_main_process:
    torch.save(network.state_dict(), folder / "weights.pt")
accelerator.wait_for_everyone()
accelerator.end_training()
# Gloo's threads outlive the group, and abort the process if they still need the GIL when Python exits.
time.sleep(0.5)
