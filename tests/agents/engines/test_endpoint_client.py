"""Retries, failures and keys, against a mock that can be made to fail."""

import json
import logging
import socket
import sys
import time
import traceback
from contextlib import suppress
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from reframe_agents.engines.endpoint_client import Endpoint
from reframe_agents.runtime.failures import RequestError
from reframe_cli.main import main
from reframe_env import InputError
from tests.endpoints import Handler, refusal, said, serving
from tests.helpers import noise

KEY = "sk-made-up-for-these-tests"
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def server(monkeypatch):
    """A server that the key was named for."""
    with serving() as server:
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server


@pytest.fixture
def waits(monkeypatch):
    """The client's waits between attempts, which take no time."""
    waits = []
    clock = SimpleNamespace(monotonic=time.monotonic, sleep=waits.append)
    monkeypatch.setattr("reframe_agents.engines.endpoint_client.time", clock)
    return waits


def test_retry_after_is_honoured_and_a_lost_connection_is_retried(server, waits):
    in_a_minute = formatdate(time.time() + 60, usegmt=True)
    server.answers = [
        refusal(429, Retry_After=20),
        None,
        refusal(402, Retry_After=in_a_minute),
        said("Yes"),
    ]
    assert Endpoint(server.url).complete(HELLO).text == "Yes"
    assert waits == pytest.approx([21, 1.05, 55], rel=0.25)


def test_a_rate_limit_is_waited_out_for_over_a_minute(server, waits):
    server.answers = [refusal(429)]
    with pytest.raises(RequestError, match="answered 429"):
        Endpoint(server.url).complete(HELLO)
    assert len(server.requests) == 5 and sum(waits) > 60


def within(code, message="Upstream broke"):
    return 200, {"error": {"code": code, "message": message}}, {}


@pytest.mark.parametrize(
    ("answer", "outcome", "message"),
    [
        (refusal(400, "Too long"), "refused", "Too long"),
        (refusal(403, "Flagged"), "refused", "Flagged"),
        (within(403, "Flagged"), "refused", "answered 403: Flagged"),
        (said("", "content_filter"), "refused", "withheld"),
        (said(None, "content_filter: OTHER"), "refused", "withheld"),
        (within(502), "retried", "answered 502: Upstream broke"),
        (within("server_error"), "retried", "Upstream broke"),
        (said("Let", "error", error={"code": 429, "message": "Slow"}), "retried", "429: Slow"),
        (said("Let me", "abort"), "retried", "broke off"),
        (said(None, "error"), "retried", "broke off"),
        (said("Let", "insufficient_system_resource"), "retried", "broke off"),
        (refusal(529), "retried", "answered 529"),
        ((200, b'{"choices"', {"Content-Length": 99}), "retried", "cannot be reached"),
        (refusal(402), "stopped", "Add credit"),
        (within(402), "stopped", "Add credit"),
        ((429, {"error": {"code": "insufficient_quota"}}, {}), "stopped", "Add credit"),
        ((400, [{"error": {"message": "API key not valid."}}], {}), "stopped", "Put a valid key"),
        (refusal(404), "stopped", "Check --served-model"),
    ],
)
def test_a_failure_is_retried_or_fails_its_question_or_stops_the_run(
    server, waits, answer, outcome, message
):
    server.answers = [answer]
    with pytest.raises(InputError, match=message) as caught:
        Endpoint(server.url, options={"retries": 1}).complete(HELLO)
    assert len(server.requests) == (2 if outcome == "retried" else 1)
    outage = caught.value.outage if isinstance(caught.value, RequestError) else None
    assert outage == {"retried": True, "refused": False, "stopped": None}[outcome]


def test_line_breaks_do_not_keep_a_request_alive_past_its_time(server, monkeypatch):
    def trickle(self, *answer):
        self.send_response(200)
        self.end_headers()
        with suppress(OSError):
            for _ in range(600):
                self.wfile.write(b"\n")
                time.sleep(0.05)

    monkeypatch.setattr(Handler, "send", trickle)
    with pytest.raises(RequestError, match=r"did not answer within 0\.3 s"):
        Endpoint(server.url, "only", {"timeout_s": 0.3, "retries": 0}).complete(HELLO)


@pytest.mark.parametrize(
    ("answer", "tries", "message"),
    [
        (refusal(503, "Busy", Retry_After=0.01), 2, "answered 503: Busy. Try again later"),
        (
            refusal(401, f"{KEY} is wrong"),
            1,
            r"answered 401: \[key\] is wrong. Put a valid key in .* OPENAI_API_KEY",
        ),
        (lambda body: time.sleep(1.5), 2, "did not answer within 1 s"),
        (None, 2, "cannot be reached"),
        ((200, b"<html>", {"Content-Type": "text/html"}), 1, "something other than the OpenAI API"),
        ((200, b"{", {}), 1, "something other than the OpenAI API"),
        ((200, {"choices": []}, {}), 1, "something other than the OpenAI API"),
        (said(5), 1, "something other than the OpenAI API"),
    ],
)
def test_a_fault_is_explained_without_the_key(server, waits, answer, tries, message):
    server.answers = [answer]
    with pytest.raises(InputError, match=message) as caught:
        Endpoint(server.url, options={"retries": 1, "timeout_s": 1}).complete(HELLO)
    assert len(server.requests) == tries
    assert KEY not in "".join(traceback.format_exception(caught.value))


def test_the_key_reaches_the_server_and_no_output_even_if_it_is_echoed(
    server, tmp_path, capsys, caplog
):
    caplog.set_level(logging.DEBUG)
    server.answers = [said(f"Your key is {KEY}")]
    noise(tmp_path / "a.png", 64, 64)
    evaluate = ["eval", "--data", "drawn:mix,size=tiny,rows=2", "--out", str(tmp_path)]
    ask = ["ask", str(tmp_path / "a.png"), "What?", "--out", str(tmp_path / "asked")]
    for command in (evaluate, ask):
        assert main([*command, "--model", server.url]) == 0
    assert set(server.keys) == {f"Bearer {KEY}"}
    files = [path.read_text() for path in tmp_path.rglob("*.json*")]
    written = "".join([*files, *capsys.readouterr(), caplog.text])
    assert "Your key is [key]" in written and KEY not in written
    assert json.loads((tmp_path / "results.json").read_text())["served_model"] == "only"


def test_another_variable_may_hold_the_key_and_a_server_may_need_none(server, monkeypatch):
    monkeypatch.setenv("OTHER_KEY", "another\n")
    Endpoint(server.url, options={"key_variable": "OTHER_KEY"}).complete(HELLO)
    monkeypatch.delenv("OPENAI_API_KEY")
    Endpoint(server.url).complete(HELLO)
    assert server.keys == ["Bearer another", "Bearer none"]


@pytest.mark.parametrize("named", [None, "http://127.0.0.1:1/v1", "https://127.0.0.1:PORT/v1"])
def test_openais_variables_reach_no_server_that_they_were_not_named_for(server, monkeypatch, named):
    monkeypatch.delenv("OPENAI_BASE_URL")
    if named:
        monkeypatch.setenv("OPENAI_BASE_URL", named.replace("PORT", str(server.server_port)))
    for name in ("ORG_ID", "PROJECT_ID", "ADMIN_KEY"):
        monkeypatch.setenv(f"OPENAI_{name}", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Api-Key: {KEY}\nauthorization: Bearer {KEY}")
    headers = []

    def send(self, *answer, whole=Handler.send):
        headers.append(str(self.headers))
        whole(self, *answer)

    monkeypatch.setattr(Handler, "send", send)
    server.answers = [refusal(401), said("Yes")]
    with pytest.raises(InputError, match=r"No key was sent.*key_variable"):
        Endpoint(server.url).complete(HELLO)
    assert len(headers) == 2 and KEY not in "".join(headers)
    Endpoint(server.url, options={"key_variable": "OPENAI_API_KEY"}).complete(HELLO)
    assert server.keys[-1] == f"Bearer {KEY}"


def test_one_of_several_models_must_be_named(server, capsys):
    server.models = ["small", "large"]
    command = ["eval", "--model", server.url, "--data", "drawn:image,size=tiny,rows=1"]
    assert main(command) == 2
    assert "serves 2 models (small, large). Name one with --served-model" in capsys.readouterr().err
    assert main([*command, "--served-model", "large"]) == 0
    assert server.requests[0]["model"] == "large"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--model=URL --engine-option=retries=0", "cannot be reached"),
        (f"--model=URL?key={KEY}", "has a user or a query"),
        ("--model=http://", "is not an endpoint's address"),
        ("--model=http://127.0.0.1:port/v1", "is not an endpoint's address"),
        ("--model=URL --engine=vllm", "Leave --engine out"),
        ("--model=URL --engine-option=timeout=5", "Did you mean 'timeout_s'"),
        (f"--model=URL --engine-option=key_variable={KEY}", "names no environment variable"),
        ("--model=URL --engine-option=key_variable=ODD_KEY", "characters that no key has"),
        (
            "--model=URL --served-model=a --engine-option=tool_calls=native env.dialect=thyme",
            "writes its calls as text",
        ),
        ("--model=oracle --served-model=large", "is for an endpoint"),
    ],
)
def test_a_mistake_is_named_with_its_fix(arguments, message, capsys, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ODD_KEY", f"{KEY}\n{KEY}")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        words = arguments.replace("URL", f"http://127.0.0.1:{closed.getsockname()[1]}/v1").split()
        assert main(["eval", "--data", "drawn:image,size=tiny,rows=1", *words]) == 2
    error = capsys.readouterr().err
    assert message in error and KEY not in error


def test_a_missing_client_names_what_to_install(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(InputError, match=r'needs openai.*pip install "\.\[endpoint\]"'):
        Endpoint(server.url)
