"""Train the demo's checkpoint from nothing: `python -m training FOLDER`."""

import argparse
from pathlib import Path

import cv2
import torch

from training import autoencoder, checkpoint, episodes
from training.flow import FlowMatching

AUTOENCODER_STEPS = 4000
EPISODES_BY_CHUNKS = {1: 12000, 2: 5000, 3: 2400, 4: 1200}
TRANSFORMER_STEPS = 10000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    torch.manual_seed(0)
    model = checkpoint.untrained(folder)
    still = autoencoder.StillAutoencoder(model.networks.vae)
    autoencoder.train(still, model, AUTOENCODER_STEPS)
    still.write_into(model.networks.vae)
    datasets = [
        episodes.record(model, still.encode, count, chunks)
        for chunks, count in EPISODES_BY_CHUNKS.items()
    ]
    with torch.no_grad():
        grey = still.encode(torch.zeros(1, 3, *model.stitcher.network_size))
    torch.manual_seed(1)
    FlowMatching(model, grey).train(datasets, TRANSFORMER_STEPS)
    checkpoint.save(model.networks, folder)


if __name__ == "__main__":
    main()
