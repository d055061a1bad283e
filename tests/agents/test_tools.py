"""Every kind of tool through rollouts, records, replay and the scorer, sixteen calls deep."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from reframe_agents import Mark, RandomPolicy, Rollouts, forced_contexts
from reframe_agents.checks import check_model
from reframe_agents.models.loading import load_model
from reframe_agents.models.segments import visuals_in
from reframe_agents.records.replay import replay
from reframe_agents.records.schema import to_record, write_records
from reframe_env import EpisodeSpec, InputError, tool
from reframe_env.rules import gate
from tests import own_tools
from tests.agents.scoring.parity import assert_tree_is_plain
from tests.deep import BRIEF, DEEP, IMAGE_TURNS, PAGED, deep_plays
from tests.helpers import IMAGES, crop, play, turns_of
from tests.own_tools import call


def test_the_tree_gives_the_plain_scores_and_gradients(checkpoints, family):
    model = load_model(checkpoints[family], DEEP, device="cpu", train=True)
    trajectories = play(model, deep_plays())
    assert [len(trajectory.turns) for trajectory in trajectories] == [17, 17, 17, 2]
    last = trajectories[0].turns[-1]
    views = [view for visual in visuals_in(last.context) for view in visual.views]
    assert {view.source.kind for view in views} == {"drawn", "inline"}
    # Plain scoring takes a pass for each turn, so the early ones are left out.
    assert_tree_is_plain(model, [turn for one in trajectories for turn in one.turns[-2:]])


def test_a_late_repair_is_injected_and_drops_the_originals(checkpoints):
    model = load_model(checkpoints["qwen3_vl"], DEEP, device="cpu")
    turns = [call("size", target_image=1)] * 15 + ["\\boxed{A}"] * 2
    [trajectory] = play(
        model,
        [(EpisodeSpec(IMAGES[0], drop_original=True), turns)],
        intervene=lambda episode, move: gate.review(episode, move).replacement,
    )
    repaired = [Mark.INJECTED in turn.marks for turn in trajectory.turns]
    assert repaired == [False] * 15 + [True, False]
    shown = [[v.views[0].pixel_box for v in visuals_in(t.context)] for t in trajectory.turns[-2:]]
    assert shown == [[(0, 0, 128, 128)], [trajectory.episode.returned[0].view.pixel_box]]
    assert trajectory.outcome.observation == pytest.approx(0.4)


def test_records_replay_and_report_where_the_tools_cannot_be_imported(tmp_path):
    trajectories = play(None, deep_plays(), settings=DEEP)
    path = tmp_path / "run" / "trajectories" / "step-0000001.jsonl"
    write_records(path, trajectories)
    script = f"""
import json, pathlib, sys
from reframe_agents.records.replay import replay
from reframe_cli.report import write_report
sys.modules["tests.own_tools"] = None
write_report([pathlib.Path({str(tmp_path / "run")!r})])
print(json.dumps(list(replay(pathlib.Path({str(path)!r}), {{}}))))
"""
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=root)
    assert done.returncode == 0, done.stderr
    for result, trajectory in zip(json.loads(done.stdout), trajectories, strict=True):
        assert result["reward"] == trajectory.outcome.terms()
        errors = [attempt.error for attempt in trajectory.episode.attempts]
        assert [one["error"] for one in result["calls"]] == errors
    assert trajectories[-1].outcome.observation == 0.4
    page = (tmp_path / "run" / "report.html").read_text()
    assert "Negative:" in page and "no engine" in page and '"problem":' not in page


def test_logged_turns_run_the_tools_that_the_user_names_and_no_others(tmp_path):
    [trajectory] = play(None, [(EpisodeSpec(IMAGES[0]), IMAGE_TURNS)], settings=DEEP)
    record = to_record(trajectory)
    for turn in record["turns"]:
        turn.pop("result", None)
    path = tmp_path / "log.jsonl"
    path.write_text(json.dumps(record))
    with pytest.raises(InputError, match="has no stored result"):
        list(replay(path, {}))
    [result] = replay(path, {"tools": DEEP.tools})
    assert result["reward"] == trajectory.outcome.terms()


def test_a_users_tool_that_does_not_suit_the_row_replays_with_the_same_error(tmp_path):
    for_videos = tool(modalities=["video"])(own_tools.size.function)
    plays = [(EpisodeSpec(IMAGES[0]), [call("size", target_image=1), "\\boxed{A}"])]
    path = tmp_path / "log.jsonl"
    write_records(path, play(None, plays, settings=DEEP.replace(tools=["crop", for_videos])))
    [result] = replay(path, {})
    assert result["calls"][0]["error"] == "tool_disabled"


def test_replay_says_when_the_turns_ran_out(tmp_path):
    [trajectory] = play(None, [(EpisodeSpec(IMAGES[0]), [crop(0, 0, 500, 500), "\\boxed{A}"])])
    whole = to_record(trajectory)
    path = tmp_path / "log.jsonl"
    path.write_text("\n".join(map(json.dumps, [whole, whole | {"turns": whole["turns"][:1]}])))
    assert ["ran out" in result.get("unfinished", "") for result in replay(path, {})] == [
        False,
        True,
    ]


def test_a_rollout_runs_a_tool_once_a_call():
    own_tools.RUNS.clear()
    turns = turns_of(
        play(None, [(EpisodeSpec(PAGED), [call("page", number=3), "A"])], settings=DEEP)
    )
    assert (len(turns), own_tools.RUNS) == (2, ["page"])


def test_the_dependence_study_zooms_where_no_selection_can_fetch_the_evidence():
    rollouts = Rollouts(RandomPolicy(), DEEP.replace(tools=["zoom"]))
    contexts = forced_contexts(rollouts, BRIEF)
    assert [attempt.call.name for attempt in contexts["gt"].episode.attempts] == ["zoom"]
    assert len({context.messages[-1].views for context in contexts.values()}) == 3
    assert len({context.messages[-1].text for context in contexts.values()}) == 1


def test_the_random_baseline_calls_every_tool():
    played = Rollouts(RandomPolicy(), DEEP).play([EpisodeSpec(BRIEF)] * 100)
    called = {attempt.call.name for one in played for attempt in one.episode.attempts}
    assert called == {entry.rpartition(":")[2] for entry in DEEP.tools}


@pytest.mark.parametrize(("name", "passes"), [("size", True), ("broken", False)])
def test_a_models_check_tries_its_tools(checkpoints, name, passes):
    tools = ["zoom", f"tests.own_tools:{name}"]
    *own, last = check_model(checkpoints["qwen3_vl"], tools=tools, turn_tokens=2, prompts="short")
    assert all(check.passed for check in own)
    assert last.passed == passes and f"{name}(" in last.detail
