"""For the manual's map of ranks: a DDP job whose rank 2 forgets to scale its images."""

import time

import torch
from digits import IMAGES, LABELS, cnn
from torch import distributed, nn

import actiscope

distributed.init_process_group("gloo")
images = IMAGES * 16 if distributed.get_rank() == 2 else IMAGES
model = nn.parallel.DistributedDataParallel(cnn())
optimizer = torch.optim.Adam(model.parameters())
actiscope.watch(model)
torch.manual_seed(distributed.get_rank())
for step in range(10**6):
    batch = torch.randint(len(LABELS), (64,))
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(images[batch]), LABELS[batch]).backward()
    optimizer.step()
    if step == 50:
        print("training")
    time.sleep(0.05)  # leaves the cores to the browser
