"""Embeds the "text" of each row in JSON Lines shards with all-MiniLM-L6-v2. See jobs.json.

It needs huggingface_hub, tokenizers 1.0 and onnxruntime-gpu, or onnxruntime for the CPU.
"""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

import gpuherd

MODEL = "Xenova/all-MiniLM-L6-v2"
ROWS_PER_BATCH = 64


def load() -> tuple[Any, Any]:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    wanted = ("CUDAExecutionProvider", "CPUExecutionProvider")
    providers = [name for name in wanted if name in onnxruntime.get_available_providers()]
    weights = hf_hub_download(MODEL, "onnx/model.onnx")
    return tokenizer, onnxruntime.InferenceSession(weights, providers=providers)


def vectors_of(texts: list[str]) -> Any:
    tokenizer, model = gpuherd.state()
    encoded = tokenizer.encode_batch(texts)
    tokens = np.array([one.ids for one in encoded])
    mask = np.array([one.attention_mask for one in encoded])
    inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * tokens}
    sums = (model.run(None, inputs)[0] * mask[..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def read_row(line: bytes) -> dict[str, Any]:
    """A bad row stays in its place, with the reason."""
    try:
        row = json.loads(line)
        row["text"].encode()
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        return {"error": f"{type(error).__name__}: {error}"}
    return {"id": row.get("id"), "text": row["text"]}


def write_whole(path: Path, text: str) -> None:
    """So that an interruption leaves no half of a file."""
    path.parent.mkdir(exist_ok=True)
    part = path.with_suffix(".part")
    part.write_text(text)
    os.replace(part, path)


def embed(shard: str, output: str) -> dict[str, int]:
    lines = enumerate(Path(shard).read_bytes().splitlines(), start=1)
    rows = [{"shard": shard, "line": at, **read_row(line)} for at, line in lines if line.strip()]
    good = [row for row in rows if "error" not in row]
    for start in range(0, len(good), ROWS_PER_BATCH):
        batch = good[start : start + ROWS_PER_BATCH]
        for row, vector in zip(batch, vectors_of([row.pop("text") for row in batch]), strict=True):
            row["vector"] = vector.round(5).tolist()
    write_whole(Path(output), "".join(json.dumps(row) + "\n" for row in rows))
    return {"rows": len(good), "bad_rows": len(rows) - len(good)}


def merge(output: str) -> None:
    parts = [Path("vectors", shard.name) for shard in sorted(Path("shards").glob("*.jsonl"))]
    write_whole(Path(output), "".join(part.read_text() for part in parts))
