"""Learn from the shards of a dataset on separate workers, and add up what they learned."""

import functools
import os
import tempfile

import gymnasium as gym
import minari
import numpy as np
from joblib import Parallel, delayed

import sketch_pe as spe

N_SHARDS = 2


def learn(dataset: minari.MinariDataset) -> spe.Estimate:
    # One seed gives every worker the same features and the same sketch.
    return spe.evaluate(dataset, agent="lstd-l", features="tiles", seed=0)


def main() -> None:
    dataset = spe.record(gym.make("PuddleWorld-v0"), dataset_id="puddle-v0", steps=3_000, seed=0)
    shards = [
        minari.MinariDataset(dataset.storage, episodes)
        for episodes in np.array_split(dataset.episode_indices, N_SHARDS)
    ]
    results = Parallel(n_jobs=N_SHARDS)(delayed(learn)(shard) for shard in shards)
    print("Steps in each shard:", *(result.steps for result in results))

    merged = functools.reduce(spe.Estimate.merge, results)
    print("Steps after merging:", merged.steps)

    whole = learn(dataset).agent.weights
    difference = np.linalg.norm(merged.agent.weights - whole) / np.linalg.norm(whole)
    print(f"Relative difference from one stream: {difference:.1e}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MINARI_DATASETS_PATH"] = folder
        main()
