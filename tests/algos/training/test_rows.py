import json
import shutil
from itertools import groupby

import pytest

from reframe_algos import load_recipe, train
from reframe_algos.training.rows import load_rows
from reframe_env import InputError
from tests.algos.small_runs import metrics_of
from tests.helpers import noise

PICTURES = 20


@pytest.fixture
def recipe(recipe, tmp_path):
    """Three rows on each picture, far apart in the file."""
    for number in range(PICTURES):
        noise(tmp_path / f"{number}.png", 64, 64 + number)
    rows = [
        {"question": f"q{row}", "answer": "x", "image": f"{row % PICTURES}.png"}
        for row in range(3 * PICTURES)
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return recipe | {"data": tmp_path / "rows.jsonl"}


def pictures(rows):
    return [row % PICTURES for row in rows]


@pytest.mark.parametrize("grouped", [False, True])
def test_group_by_media_keeps_a_pictures_rows_together(recipe, grouped):
    training, _ = load_rows(load_recipe(recipe, group_by_media=grouped))
    first, second = (training.order(0, epoch).tolist() for epoch in (0, 1))
    assert sorted(first) == sorted(second) == list(range(60))
    assert first != second
    assert (len(list(groupby(pictures(first)))) == PICTURES) == grouped


@pytest.mark.parametrize(("asked", "given"), [(3, 3), (5, 3), (1000, 6)])
def test_held_out_rows_share_no_picture_with_the_rest_whatever_the_seed(recipe, asked, given):
    training, scored = load_rows(load_recipe(recipe, eval={"holdout": asked}))
    trained = training.order(0, 0).tolist()
    assert (len(scored.indices), scored.held_out) == (given, True)
    assert sorted([*trained, *scored.indices]) == list(range(60))
    assert not set(pictures(trained)) & set(pictures(scored.indices))
    _, again = load_rows(load_recipe(recipe, eval={"holdout": asked}, seed=1, group_by_media=True))
    assert again.indices == scored.indices


def test_a_copy_of_a_picture_under_another_name_is_held_out_with_it(recipe, tmp_path):
    rows = []
    for row in range(3 * PICTURES):
        shutil.copy(tmp_path / f"{row % PICTURES}.png", tmp_path / f"copy-{row}.png")
        rows.append({"question": f"q{row}", "answer": "x", "image": f"copy-{row}.png"})
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    training, scored = load_rows(load_recipe(recipe, eval={"holdout": 6}))
    assert len(scored.indices) == 6
    assert not set(pictures(training.order(0, 0).tolist())) & set(pictures(scored.indices))


def test_eval_data_takes_the_place_of_a_holdout(recipe):
    held_out = {"holdout": 6, "data": "drawn:image,size=tiny,rows=4"}
    training, scored = load_rows(load_recipe(recipe, eval=held_out))
    assert (training.count, len(scored.indices)) == (60, 4)


@pytest.mark.parametrize(("holdout", "prefix", "rows"), [(0, "train_eval", 8), (3, "eval", 3)])
def test_a_warm_up_reports_the_model_and_never_its_demonstrator(
    recipe, capsys, holdout, prefix, rows
):
    model = train(recipe, steps=1, optimizer={"lr": 0}, eval={"holdout": holdout})
    last = metrics_of(model)[-1]
    assert not [key for key in last if key.startswith("reward/") or key in ("call_rate", "iou")]
    assert (last[f"{prefix}/accuracy"], last[f"{prefix}/n"]) == (0, rows)
    assert f"{'held out' if holdout else 'on training rows'}: right 0%" in capsys.readouterr().err

    def grades(folder):
        lines = (model.parent / folder / "step-0000001.jsonl").read_text().splitlines()
        return [json.loads(line)["reward"]["answer"] for line in lines]

    assert (grades("trajectories"), grades("demonstrations")) == ([0] * rows, [1, 1])
    with pytest.raises(InputError, match=rf"eval\.holdout={holdout}, not 6"):
        train(recipe, steps=1, optimizer={"lr": 0}, eval={"holdout": 6})
