"""The server's throughput with 16 clients at once, against one client.

`reframe serve` runs as a process of its own. Both contenders ask it the same questions about
drawn pictures through the official client, and take turns. Every turn of every reply must be the
same for both.

The default model has random weights, so it calls no tool and writes 32 tokens. With `--model`,
such as the demo's student, an episode has its real turns.
"""

import base64
import io
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import harness
import openai
from workload import SHAPES, write_model

from reframe_env import Sample, Settings, load_dataset
from reframe_env.media.scenes import draw

CLIENTS = 16
RANDOM_MODEL_SETTINGS = ("env.prompts=short", "env.turn_tokens=32")


@contextmanager
def server(words: Sequence[str], threads: int) -> Iterator[str]:
    """Run `reframe serve`, and give its URL."""
    command = [sys.executable, "-m", "reframe_cli", "serve", *words, "--port", "0", "--json"]
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.terminate()


def messages_about(sample: Sample) -> list[Any]:
    file = io.BytesIO()
    draw(sample.sources[0].location, None).save(file, "PNG")
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    picture = {"type": "image_url", "image_url": {"url": url}}
    return [{"role": "user", "content": [picture, {"type": "text", "text": sample.question}]}]


def measure(url: str, num_requests: int, repeats: int) -> dict[str, Any]:
    samples = load_dataset(f"drawn:image,size=tiny,split=test,rows={num_requests}", Settings())
    requests = [messages_about(sample) for sample in samples]
    client = openai.OpenAI(base_url=url, api_key="none", max_retries=0)
    rounds: list[list[Any]] = []

    def ask(messages: list[Any]) -> Any:
        return client.chat.completions.create(model="agent", messages=messages)

    def ask_all(clients: int, _: int) -> None:
        with ThreadPoolExecutor(clients) as pool:
            rounds.append(list(pool.map(ask, requests)))

    contenders = {"one": partial(ask_all, 1), "many": partial(ask_all, CLIENTS)}
    seconds = harness.interleave(contenders, repeats)
    different = sum(
        any(completion.choices != completions[0].choices for completion in completions)
        for completions in zip(*rounds, strict=True)
    )
    first = rounds[0]
    return {
        "speedup": seconds["one"] / seconds["many"],
        "same_answers": different == 0,
        "different_replies": different,
        "requests_per_s": {name: num_requests / taken for name, taken in seconds.items()},
        "clients": CLIENTS,
        "requests": num_requests,
        "looks_per_request": sum(len(c.choices[0].message.looks) for c in first) / num_requests,
        "tokens_per_request": sum(c.usage.completion_tokens for c in first) / num_requests,
    }


def main() -> None:
    parser = harness.parser(__doc__, repeats=3)
    parser.add_argument("--model", help="a model's folder (one with random weights)")
    parser.add_argument("--shape", choices=SHAPES, default="8M", help="that one's (%(default)s)")
    parser.add_argument("--requests", type=int, default=64, help="in each round (%(default)s)")
    arguments = harness.start(parser)
    shape = "toy" if arguments.quick else arguments.shape
    num_requests = 4 if arguments.quick else arguments.requests

    with tempfile.TemporaryDirectory() as folder:
        model = arguments.model or write_model(Path(folder), shape)
        words = ["--model", model, "--device", arguments.device]
        words += () if arguments.model else RANDOM_MODEL_SETTINGS
        with server(words, arguments.threads) as url:
            results = measure(url, num_requests, arguments.repeats)
    harness.report(arguments, results | {"model": arguments.model or shape})


if __name__ == "__main__":
    main()
