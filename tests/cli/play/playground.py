"""A playground served from this process, for the tests of its server and of its page."""

import json
import threading
from contextlib import contextmanager

import uvicorn
from PIL import Image

from reframe_agents import OraclePolicy, Reply
from reframe_cli.play import server
from reframe_cli.play.game import Game
from reframe_cli.serve.listening import listen
from reframe_env import Settings, load_dataset

QUARTER = Settings(image_tokens=64, frame_tokens=4)


@contextmanager
def playground(data, policy=None, settings=QUARTER, own_file=False):
    game = Game(
        load_dataset(data, settings),
        settings,
        policy or OraclePolicy(),
        model="m",
        seed=0,
        own_file=own_file,
    )
    secret = server.new_secret()
    running = uvicorn.Server(uvicorn.Config(server.make_app(game, secret), log_config=None))
    with listen(server.HOST, 0) as listener:
        thread = threading.Thread(target=running.run, args=([listener],))
        thread.start()
        try:
            yield server.address(listener, secret)
        finally:
            running.should_exit = True
            thread.join()


class Says:
    """Plays the same turns on any question, and repeats the last."""

    def __init__(self, *turns):
        self.turns = turns
        self.seen = []

    def act(self, contexts, *, seeds):
        self.seen += contexts
        return [
            Reply(self.turns[min(len(c.episode.attempts), len(self.turns) - 1)]) for c in contexts
        ]


def write_rows(folder, *others, **row):
    Image.new("RGB", (640, 480), "teal").save(folder / "a.png")
    (folder / "rows.jsonl").write_text(
        "\n".join(map(json.dumps, [{"image": "a.png", **row}, *others]))
    )
    return folder / "rows.jsonl"
