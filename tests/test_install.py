"""The commands run outside the checkout, from a wheel and from a git URL: `make test-install`.

The dependencies are those already installed. pip fetches only the build backend.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from tests.cli.serve.servers import Server
from tests.finished_demo import ROOT, finished_demo

pytestmark = pytest.mark.slow


class Installed:
    """Runs programs in an empty folder, where nothing leads to the checkout."""

    def __init__(self, folder):
        self.folder = folder
        self.bin = folder / "venv" / "bin"
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self.options = {"cwd": folder, "env": environment, "text": True, "stdout": subprocess.PIPE}

    def run(self, *words):
        return subprocess.run(words, check=True, **self.options).stdout

    def reframe(self, *words):
        return json.loads(self.run(self.bin / "reframe", *words, "--json"))

    @contextmanager
    def listening(self, *words):
        command = [self.bin / "reframe", *words, "--port", "0", "--json"]
        with subprocess.Popen(command, **self.options) as process:
            try:
                yield json.loads(process.stdout.readline())["url"]
            finally:
                process.send_signal(signal.SIGTERM)


def get(url):
    address = urlsplit(url)
    connection = HTTPConnection(address.netloc, timeout=60)
    connection.request("GET", address.path)
    response = connection.getresponse()
    assert response.status == 200
    return response.read().decode()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_the_server_the_report_and_the_playground_run(source, tmp_path):
    shutil.copytree(finished_demo(), tmp_path / "demo")
    installed = Installed(tmp_path)
    installed.run(ROOT / "tools" / "layered-venv", sys.executable, tmp_path / "venv")
    pip = [installed.bin / "python", "-m", "pip", "--quiet"]
    if source == "wheel":
        installed.run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
        [package] = tmp_path.glob("*.whl")
    else:
        package = f"git+{ROOT.as_uri()}@{installed.run('git', '-C', ROOT, 'rev-parse', 'HEAD')}"
    installed.run(*pip, "install", "--no-deps", "--ignore-installed", str(package).strip())

    [site] = (tmp_path / "venv").glob("lib/*/site-packages")
    where = installed.run(
        installed.bin / "python", "-c", "import reframe_cli as c; print(c.__file__)"
    )
    assert where.startswith(str(site))
    committed = installed.run("git", "-C", ROOT, "ls-tree", "-r", "--name-only", "HEAD").split("\n")
    shipped = [name for name in committed if name.startswith("reframe_")]
    assert shipped and [name for name in shipped if not (site / name).exists()] == []

    for name in ("student.png", "report.html"):
        (tmp_path / "demo" / name).unlink()
    assert installed.reframe("demo", "--out", "demo")["models"]["og_mopd"]["image_accuracy"] > 85
    assert (tmp_path / "demo" / "student.png").exists()

    installed.reframe("report", "demo", "--out", "page.html")
    assert "og_mopd" in (tmp_path / "page.html").read_text(encoding="utf-8")

    with installed.listening("serve", "--model", "demo/og_mopd/model") as url:
        assert Server(url).ask("Which way do the stripes run?").usage.completion_tokens > 0

    with installed.listening("play") as url:
        assert "play.js" in get(url)
        assert get(f"{url}play.js")
