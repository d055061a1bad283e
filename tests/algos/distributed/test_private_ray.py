"""The Ray that we start, without the settings of `tools/loopback` but in its closed network."""

import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from reframe_agents.runtime.cluster import ray_session
from reframe_env import InputError

pytestmark = pytest.mark.ray

PROGRAM = """
import json, os, pathlib, subprocess, time, requests
from reframe_agents.runtime.cluster import ray_session

def look():
    requests.get(os.environ["http_proxy"] + "/control")
    return dict(os.environ)

with ray_session() as ray:
    variables = ray.get(ray.remote(look).remote())
    log = pathlib.Path(ray._private.worker._global_node.get_logs_dir_path(), "dashboard.log")
    while "Usage reporting is" not in log.read_text():  # written after any look-up
        time.sleep(0.2)
    sockets = subprocess.getoutput("ss -Hltun")
    seen = {"worker": variables, "log": log.read_text(), "sockets": sockets}
print(json.dumps(seen))
"""


def test_it_binds_to_loopback_reports_nothing_and_looks_nothing_up(tmp_path):
    asked = []

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

        do_PUT = do_POST = do_CONNECT = do_GET

    with HTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        proxy = f"http://127.0.0.1:{server.server_port}"
        bare = {
            k: v
            for k, v in os.environ.items()
            if not k.upper().startswith(("RAY_", "GLOO_", "NO_PROXY")) or k == "RAY_worker_niceness"
        }
        bare |= {"HOME": str(tmp_path), "http_proxy": proxy, "https_proxy": proxy}
        seen = json.loads(
            subprocess.check_output([sys.executable, "-c", PROGRAM], env=bare, timeout=300)
        )
        server.shutdown()
    assert asked == [f"{proxy}/control"]
    assert "Usage reporting is disabled" in seen["log"]
    assert {line.split()[4].rpartition(":")[0] for line in seen["sockets"].splitlines()} - {
        "127.0.0.1"
    } == {"[::ffff:127.0.0.1]"}
    wanted = {
        "HOME": str(tmp_path),
        "GLOO_SOCKET_IFNAME": "lo",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    assert wanted.items() <= seen["worker"].items()


def test_a_cluster_that_is_not_there_is_refused_at_once():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(InputError, match="No Ray cluster answers"), ray_session(address):
            pass
