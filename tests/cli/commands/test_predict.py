import json
from pathlib import Path

import pytest

from reframe_cli.main import main
from tests.endpoints import refusal, said, serving
from tests.helpers import crop, noise


def echo(body):
    """Crop once, then answer with the question's own text, unless that asks for trouble."""
    asked = next(message for message in body["messages"] if message["role"] == "user")
    question = asked["content"][-1]["text"].strip()
    if question == "refuse":
        return refusal(400, "Not this one")
    if question == "ramble":
        return said("It is hard to say.")
    if body["messages"][-1] is asked:
        return said(crop(0, 0, 500, 500))
    return said(f"\\boxed{{{question}}}")


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    noise("a.png", 80, 40)
    noise("b.png", 80, 40, seed=1)
    with serving() as server:
        server.answers = [echo]
        yield server


@pytest.fixture
def predict(server, capsys):
    def predict(*words, code=0):
        server.requests.clear()
        command = ["predict", "--model", server.url, "--data", "rows.jsonl", "--out", "out.jsonl"]
        assert main([*command, "--json", *words]) == code
        out, err = capsys.readouterr()
        return err if code == 2 else json.loads(out)

    return predict


def row(name, **more):
    return json.dumps({"id": name, "question": name, "image": "a.png"} | more)


def write(*lines):
    Path("rows.jsonl").write_text("\n".join(lines))


def read():
    return [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]


def test_each_row_gets_a_line_and_a_bad_one_costs_only_itself(predict, server):
    write(row("x"), "{broken", row("y", image="c.png"), row("refuse"), row("ramble"), row("z"))
    counts = predict(code=3)
    lines = read()
    assert [(line["id"], line["answer"]) for line in lines] == [
        *(("x", "x"), ("2", None), ("y", None), ("refuse", None), ("ramble", ""), ("z", "z")),
    ]
    assert lines[0]["looks"] == [{"tool": "crop", "box_px": [0, 0, 40, 20], "image": 1}]
    assert "line 2" in lines[1]["error"]
    assert "c.png" in lines[2]["error"]
    assert "Not this one" in lines[3]["error"]
    assert lines[4]["reply"] == "It is hard to say."
    assert (counts["rows"], counts["failed"], counts["unanswered"]) == (6, 3, 1)
    assert len(server.requests) == 6  # none twice, though the batch was split

    noise("c.png", 80, 40)
    assert predict(code=3)["reused"] == 3
    assert [line["answer"] for line in read()] == ["x", None, "y", None, "", "z"]
    assert len(server.requests) == 3


def test_it_resumes_from_a_line_that_was_cut_short(predict, server):
    write(*map(row, "wxyz"))
    predict("--batch-size", "3")
    whole = Path("out.jsonl").read_text()
    Path("out.jsonl").write_text(whole[: whole.index('"y"') + 20])
    assert predict()["reused"] == 2
    assert (Path("out.jsonl").read_text(), len(server.requests)) == (whole, 4)
    predict("--limit", "1")
    assert (Path("out.jsonl").read_text(), server.requests) == (whole, [])


def test_only_new_and_changed_rows_are_asked_again(predict, server):
    write(row("x"), row("y", image="b.png"))
    predict()
    noise("b.png", 160, 40)
    write(row("w"), row("x"), row("y", image="b.png"))
    assert predict()["reused"] == 1
    assert [line["looks"][0]["box_px"][2] for line in read()] == [40, 40, 80]


@pytest.mark.parametrize("mine", ["notes\n", row("x"), row("x") + "\n", '{"id": "x", "ans'])
def test_a_file_that_it_did_not_write_is_left_alone(predict, server, mine):
    write(row("x"))
    Path("out.jsonl").write_text(mine)
    assert "did not write" in predict(code=2)
    assert (Path("out.jsonl").read_text(), server.requests) == (mine, [])


def test_another_jobs_answers_are_left_alone(predict):
    write(row("x"), row("y"))
    predict()
    before = read()
    assert "other settings" in predict("env.max_calls=1", code=2)
    write(row("x"), row("z"))
    assert "not in --data" in predict(code=2)
    assert read() == before


def test_another_file_that_shares_a_row_does_not_replace_the_answers(predict):
    write(*(row(name, id=None) for name in "abc"))
    predict()
    write(*(row(name, id=None) for name in "axy"))
    assert "not in --data" in predict(code=2)
    assert [line["answer"] for line in read()] == ["a", "b", "c"]


def test_answers_are_not_reused_once_the_users_code_has_changed(predict, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    code = "from reframe_env import QwenDialect\nclass Mine(QwenDialect): ...\n"
    Path("edited_dialect.py").write_text(code)
    write(row("x"))
    predict("env.dialect=edited_dialect:Mine")
    assert predict("env.dialect=edited_dialect:Mine")["reused"] == 1
    Path("edited_dialect.py").write_text(code + "Mine.rival = True\n")
    assert "another" in predict("env.dialect=edited_dialect:Mine", code=2)


def test_an_answer_is_kept_though_some_variable_has_it_as_a_password(predict, monkeypatch):
    monkeypatch.setenv("DATABASE_PASSWORD", "postgres")
    write(row("postgres"))
    predict()
    assert read()[0]["answer"] == "postgres"


def test_it_stops_when_the_model_keeps_failing_and_keeps_what_was_done(predict, server):
    write(row("x"), *(row(f"r{number}", question="refuse") for number in range(60)))
    assert "rows in a row" in predict(code=2)
    assert read()[0]["answer"] == "x"
    assert len(read()) < 61


def test_nothing_but_bad_rows_is_a_failure(predict):
    write(row("x", image="gone.png"))
    assert "gone.png" in predict(code=2)
