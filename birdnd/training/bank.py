"""Filling ArcFace's bank with the training embeddings that can be trusted."""

import math

import numpy as np
import torch

from birdnd.models.detectors import BANK_SIZE, ArcFaceHead
from birdnd.models.networks import Encoder
from birdnd.training.batches import single_bird_batches
from birdnd.training.scenes import Scenes

# Of augmented training windows, this share is further from the bank than even odds.
PIVOT_QUANTILE = 0.05
PIVOT_BATCHES = 8


@torch.no_grad()
def fill_bank(head: ArcFaceHead, encoder: Encoder, scenes: Scenes, clean: float, seed: int) -> None:
    """Keep each species' windows nearest its centre, and drop the share `clean`.

    A mislabelled or empty window in the bank would make everything like it normal.
    """
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    for species in range(len(head.bank)):
        pool = scenes.pool((scenes.dataset.taught == species).any(axis=1))
        if not pool:
            continue
        clips = pool.draw(math.ceil(BANK_SIZE / (1 - clean)), rng)
        power = scenes.store.power(
            clips, scenes.starts.draw(clips, rng), np.arange(scenes.piece_frames)
        )
        parts = power.split(scenes.train.batch_size)
        embeddings = torch.cat([head.embed(encoder(part)[:, 0]) for part in parts])
        nearest = head.to_centres(embeddings)[:, species].topk(BANK_SIZE).indices
        head.bank[species] = embeddings[nearest]
    batches = single_bird_batches(scenes)
    features = torch.cat([encoder(batches(rng).inputs) for _ in range(PIVOT_BATCHES)])
    head.pivot.copy_(head.to_bank(head.embed(features)).amax(dim=(1, 2)).quantile(PIVOT_QUANTILE))
