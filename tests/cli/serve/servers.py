"""Real servers on loopback, in this process or as the command, and requests for them."""

import base64
import io
import json
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from ipaddress import ip_address
from urllib.parse import urlsplit

import numpy as np
import openai
from PIL import Image

from reframe_agents import Reply, Rollouts
from reframe_cli.serve.app import make_app
from reframe_cli.serve.listening import base_url, listen, serving
from reframe_cli.serve.service import Service, ServiceOptions
from reframe_env import CropImage, SelectFrames, Settings
from reframe_env.dialects.qwen_calls import write_block

SETTINGS = Settings.for_evaluation(
    image_tokens=16,
    frame_tokens=4,
    crop_tokens=6,
    selected_frame_tokens=4,
    video_frames=8,
    turn_tokens=12,
    prompts="short",
    disk_cache_mb=0,
)
PATIENCE_S = 60


@dataclass
class Server:
    url: str
    key: str | None = None
    service: Service | None = None
    process: subprocess.Popen | None = None

    def __post_init__(self):
        self.client = openai.OpenAI(
            base_url=self.url, api_key=self.key or "none", max_retries=0, timeout=PATIENCE_S
        )

    def chat(self, messages, **fields):
        return self.client.chat.completions.create(model="agent", messages=messages, **fields)

    def ask(self, question="What is it?", *media, **fields):
        return self.chat([user(*(media or [picture()]), question)], **fields)

    def answer(self, *parts, **fields):
        return self.ask(*parts, **fields).choices[0].message.content

    def connect(self):
        return HTTPConnection(urlsplit(self.url).netloc, timeout=PATIENCE_S)

    def send(self, body, headers=None, method="POST", path="/v1/chat/completions"):
        """Return the status and the JSON for a request that the official client would not make."""
        connection = self.connect()
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        content = json.load(response)
        connection.close()
        return response.status, content

    def wait_for(self, running, waiting=0):
        expected = {"running": running, "waiting": waiting}
        headers = {"Authorization": f"Bearer {self.key}"}
        until(lambda: self.send(None, headers, "GET", "/health") == (200, expected))


@contextmanager
def served(policy, settings=SETTINGS, *, key=None, max_request_mb=64, **changes):
    options = ServiceOptions(**{"model_name": "my/agent", "slots": 16, "queue": 16} | changes)
    service = Service(Rollouts(policy, settings), options)
    playing = threading.Thread(target=service.scheduler.run, daemon=True)
    playing.start()
    app = make_app(service, key=key, max_request_mb=max_request_mb)
    with listen(ip_address("127.0.0.1"), 0) as listener, serving(app, listener):
        server = Server(base_url(listener), key, service)
        with server.client:
            yield server
    service.scheduler.stop()
    playing.join(PATIENCE_S)
    assert not playing.is_alive()


@contextmanager
def command(*words, key=None, **options):
    words = [*words, *(["--api-key", key] if key else []), "--port", "0", "--json"]
    with subprocess.Popen(
        [sys.executable, "-m", "reframe_cli", "serve", *map(str, words)],
        stdout=subprocess.PIPE,
        text=True,
        **options,
    ) as process:
        try:
            server = Server(json.loads(process.stdout.readline())["url"], key, process=process)
            with server.client:
                yield server
        finally:
            process.terminate()


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def user(*parts):
    content = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
    return {"role": "user", "content": content}


def body(*parts, **fields):
    return json.dumps({"messages": [user(*(parts or [picture(), "What is it?"]))], **fields})


def linked(url, kind="image_url"):
    return {"type": kind, kind: {"url": url}}


def embedded(data, kind="image_url"):
    media_type = "video/mp4" if kind == "video_url" else "image/png"
    return linked(f"data:{media_type};base64,{base64.b64encode(data).decode()}", kind)


def image_bytes(seed=0, size=(200, 100), kind="PNG"):
    pixels = np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), dtype=np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return file.getvalue()


def picture(seed=0, size=(200, 100)):
    return embedded(image_bytes(seed, size))


class Echo:
    """Looks once, and then answers with the question. It renders what it is shown."""

    def __init__(self, chat=None):
        self.chat = chat
        self.episodes = []

    def act(self, contexts, *, seeds):
        return [self.reply(context) for context in contexts]

    def reply(self, context):
        episode = context.episode
        assert context.pictures
        if episode.attempts:
            return Reply(f"\\boxed{{{episode.sample.question}}}")
        self.episodes.append(episode)
        is_video = episode.sample.modality == "video"
        last = len(episode.sample.sources)
        action = SelectFrames((2, 3)) if is_video else CropImage(last, (0, 0, 500, 500))
        return Reply(write_block(action.as_call()))


class Held(Echo):
    """Stands in for a long turn: a question that starts with "wait" runs until `go` is set."""

    def __init__(self):
        super().__init__()
        self.go = threading.Event()
        self.running = []

    def as_completed(self, waiting, *, slots):
        self.running = []
        while waiting or self.running:
            while waiting and len(self.running) < slots:
                self.running.append(waiting.popleft())
            for request in list(self.running):
                is_held = request.context.episode.sample.question.startswith("wait")
                if request.cancelled:
                    self.running.remove(request)
                elif self.go.is_set() or not is_held:
                    self.running.remove(request)
                    yield request, self.reply(request.context)
            time.sleep(0.001)
