"""Embeds each line of a file with all-MiniLM-L6-v2, on all GPUs. It needs sentence-transformers.

python embed_texts.py texts.txt vectors.npy [MODEL]
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np

import gpuherd

LINES_PER_CALL = 256


def load(name: str) -> Any:
    # Here, since the main program has no use for PyTorch.
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(name)


def embed(texts: list[str]) -> Any:
    return gpuherd.state().encode(texts, batch_size=LINES_PER_CALL, normalize_embeddings=True)


def main(source: str, target: str, model: str = "sentence-transformers/all-MiniLM-L6-v2") -> None:
    texts = Path(source).read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
    shards = [texts[at : at + LINES_PER_CALL] for at in range(0, len(texts), LINES_PER_CALL)]
    with gpuherd.Executor(initializer=load, initargs=[model], memory="4GiB", retries=1) as pool:
        vectors = np.concatenate(list(pool.map(embed, shards, progress="embedding")))
    np.save(target, vectors)
    print(f"{target}: {len(vectors):,} vectors of {vectors.shape[1]} numbers")


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(*sys.argv[1:])
