"""A llama.cpp server on loopback, with a small model of random weights.

Random weights write nonsense, but take as long as trained ones and need no download.
"""

import os
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import gguf
import numpy

MODEL = "random-llama"
# The server's limits: sequences at once, tokens in one step, and tokens in one sequence.
SEQUENCES = 8
BATCH_TOKENS = 512
CONTEXT_TOKENS = 2048

HEAD_WIDTH = 64
# The profiler's prompts have token ids up to 10,000.
WORDS = 10_000
START_TIMEOUT_S = 60


def add_vocabulary(writer: gguf.GGUFWriter) -> int:
    """Adds a SentencePiece vocabulary, and returns its size."""
    kinds = {
        "<unk>": gguf.TokenType.UNKNOWN,
        "<s>": gguf.TokenType.CONTROL,
        "</s>": gguf.TokenType.CONTROL,
        **{f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(256)},
        **{f"▁w{word}": gguf.TokenType.NORMAL for word in range(WORDS)},
    }
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(kinds))
    writer.add_token_types(list(kinds.values()))
    writer.add_token_scores([0.0] * len(kinds))
    return len(kinds)


def write_model(file: Path, layers: int, width: int) -> None:
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_context_length(CONTEXT_TOKENS)
    writer.add_block_count(layers)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(3 * width)
    writer.add_head_count(width // HEAD_WIDTH)
    writer.add_layer_norm_rms_eps(1e-5)
    tokens = add_vocabulary(writer)
    random = numpy.random.default_rng(0)

    # Single precision: a generic build of llama.cpp converts halves slowly.
    def weights(rows: int, columns: int) -> numpy.typing.NDArray[numpy.float32]:
        return random.normal(0, columns**-0.5, (rows, columns)).astype(numpy.float32)

    ones = numpy.ones(width, numpy.float32)
    # Only words score, as trained weights would have it: stray bytes are not valid UTF-8.
    output = 4 * weights(tokens, width)
    output[:-WORDS] = 0
    writer.add_tensor("token_embd.weight", weights(tokens, width))
    writer.add_tensor("output_norm.weight", ones)
    writer.add_tensor("output.weight", output)
    for layer in range(layers):
        tensors = {
            **dict.fromkeys(["attn_norm", "ffn_norm"], ones),
            **{f"attn_{part}": weights(width, width) for part in ("q", "k", "v", "output")},
            **{f"ffn_{part}": weights(3 * width, width) for part in ("gate", "up")},
            "ffn_down": weights(width, 3 * width),
        }
        for name, tensor in tensors.items():
            writer.add_tensor(f"blk.{layer}.{name}.weight", tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def is_ready(url: str) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"{url}/health", timeout=1):
            return True
    except OSError:
        return False


@contextmanager
def llama_server(layers: int, width: int) -> Iterator[str]:
    """Starts `llama-server` from PATH on one thread, and yields its address."""
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        model, port = Path(folder, "model.gguf"), free_port()
        write_model(model, layers, width)
        options = (
            f"--host 127.0.0.1 --port {port} --offline --alias {MODEL} --threads 1 "
            f"--parallel {SEQUENCES} --ctx-size {SEQUENCES * CONTEXT_TOKENS} "
            f"--batch-size {BATCH_TOKENS} --no-cache-prompt --cache-ram 0"
        )
        command = ["llama-server", "--model", str(model), *options.split()]
        env = os.environ | {"MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        with subprocess.Popen(command, env=env, stdout=log, stderr=log) as process:
            try:
                url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + START_TIMEOUT_S
                while not is_ready(url):
                    if process.poll() is not None or time.monotonic() > deadline:
                        printed = Path(log.name).read_text(errors="replace")[-3000:]
                        raise RuntimeError(f"llama-server did not start:\n{printed}")
                    time.sleep(0.1)
                yield url
            finally:
                process.kill()
