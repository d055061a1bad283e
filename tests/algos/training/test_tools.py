"""Training with other tools than the paper's, and on rows of both modalities."""

import json

from reframe_algos import train
from tests.algos.small_runs import metrics_of, recipe  # noqa: F401


def records_of(model, folder):
    paths = (model.parent / folder).glob("*.jsonl")
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


def test_a_video_gets_its_own_tools_under_an_image_recipe(recipe):  # noqa: F811
    model = train(recipe, algorithm={"name": "sft", "mode": "image"}, steps=1, questions=6)
    records = records_of(model, "demonstrations")
    assert {tuple(record["tools"]) for record in records} == {("crop",), ("select",)}
    assert not any(record["reward"]["penalty"] for record in records)


def test_a_tools_pictures_are_trained_on(recipe, tmp_path):  # noqa: F811
    from PIL import Image

    Image.new("RGB", (64, 64), "teal").save(tmp_path / "a.png")
    row = {"image": "a.png", "question": "?", "answer": "A", "page": 3}
    (tmp_path / "rows.jsonl").write_text(json.dumps(row))
    env = recipe["env"] | {"tools": ["tests.own_tools:page"]}
    model = train(recipe, data=tmp_path / "rows.jsonl", env=env, steps=1, questions=1)
    [record] = records_of(model, "demonstrations")
    assert record["turns"][0]["result"]["pictures"][0]["view"]["source"]["kind"] == "inline"
    assert metrics_of(model)[0]["grad_norm"] > 0
