"""How far `--fast` and llama.cpp each stray from logosc's exact run of one GGUF file.

The measure is the mean KL divergence, in nats, over the second half of each window of a text: the
rows whose probabilities llama-perplexity saves.
"""

import tempfile
from pathlib import Path

import numpy as np
from runners import BUILD, RaceError, run
from safetensors.numpy import load_file

WINDOW = 512
SAVED_ROWS = slice(WINDOW // 2, WINDOW - 1)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def divergence(exact: np.ndarray, other: np.ndarray, known: np.ndarray | bool = True) -> float:
    """Of log probabilities. No term is negative, so leaving some out can only lower the sum."""
    terms = np.exp(exact) * (exact - other - 1) + np.exp(other)
    return float(terms.sum(axis=-1, where=known).mean())


def read_saved(path: Path) -> tuple[np.ndarray, np.ndarray, int]:
    """For each window its tokens and its rows, and then the vocabulary's size."""
    magic, header = b"_logits_", 20
    data = path.read_bytes() if path.exists() else b""
    if not data.startswith(magic) or len(data) < header:
        raise RaceError(f"llama-perplexity saved no logits; it needs {2 * WINDOW} tokens of text")
    window, vocabulary, windows = map(int, np.frombuffer(data, np.int32, 3, len(magic)))
    tokens = np.frombuffer(data, np.int32, windows * window, header)
    row = [("step", "f4"), ("least", "f4"), ("steps", "u2", (vocabulary + vocabulary % 2,))]
    rows = np.frombuffer(data, np.dtype(row), offset=header + tokens.nbytes)
    return tokens.reshape(windows, -1), rows.reshape(windows, -1), vocabulary


def measure_divergence(
    model: Path, text: Path, windows: int, llama_perplexity: Path, threads: int
) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        saved, output, empty = (Path(folder, name) for name in ("saved", "o.safetensors", "empty"))

        def log_probabilities(tokens: list[int], *options: str) -> np.ndarray:
            words = ("--tokens", ",".join(map(str, tokens)), "--output", output)
            run(BUILD / "logosc", "score", model, *words, "--threads", threads, *options)
            return log_softmax(load_file(output)["logits"][SAVED_ROWS])

        sizes = ("-c", WINDOW, "-b", WINDOW, "--chunks", windows, "-t", threads, "-ngl", 0)
        run(llama_perplexity, "-m", model, "-f", text, *sizes, "--kl-divergence-base", saved)
        all_tokens, all_rows, vocabulary = read_saved(saved)

        # llama-perplexity puts the start token, if there is one, in place of each window's first.
        empty.touch()
        frame = run(BUILD / "logosc", "tokenize", model, "--text", empty).strip()
        start = [int(frame.split(",")[0])] if frame else []

        ours, theirs = [], []
        for window, rows in zip(all_tokens.tolist(), all_rows, strict=True):
            tokens = start + window[len(start) :]
            exact = log_probabilities(tokens)
            ours.append(divergence(exact, log_probabilities(tokens, "--fast")))
            # What is e^16 times less likely than the best is saved as 0 steps, and so is unknown.
            steps = rows["steps"][:, :vocabulary].astype(np.float64)
            peer = rows["least"][:, None] + rows["step"][:, None] * steps
            theirs.append(divergence(exact, peer, known=steps > 0))
    return {"logosc": float(np.mean(ours)), "peer": float(np.mean(theirs)), "rows": all_rows.size}
