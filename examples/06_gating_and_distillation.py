"""Lesson 6: gating and distillation.

In on-policy distillation (MOPD) the student plays, and a teacher scores each of its tokens. But a
student that misses the evidence is then taught about a useless crop. OG-MOPD adds a gate: a bad or
missing call is replaced by the right one, which the student learns to imitate, and the teacher
scores an answer given with the evidence in sight.
"""

import json
import math
import shutil

import torch
from course import BLUE, GREY, ORANGE, Course, plt

from reframe_agents import Mark, Rollouts, Scorer, evaluate, load_policy
from reframe_algos import OgMopd, train
from reframe_env import EpisodeSpec, load_dataset

course = Course(__doc__)
STEPS = 12
DATA = "drawn:image,size=tiny"
HELD_OUT = "drawn:image,size=tiny,split=test,rows=100"
# One for each tool; we ask about images only.
teachers = dict.fromkeys(("image", "video"), course.specialist())
student = load_policy(course.base(), temperature=1)
teacher = load_policy(teachers["image"])

# Part 1: the untrained student plays behind the gate.
specs = [EpisodeSpec(sample) for sample in load_dataset(DATA, student.settings)[:64]]
played = list(
    Rollouts(student, student.settings).play(specs, intervene=OgMopd(teachers=teachers).intervene)
)
verdicts = {"call kept": [], "call replaced": [], "call added": []}
for trajectory in played:
    first = trajectory.turns[0]
    if not first.injected:
        verdicts["call kept"].append(trajectory)
    elif "<tool_call>" in first.reply.text:
        verdicts["call replaced"].append(trajectory)
    else:
        verdicts["call added"].append(trajectory)
print({verdict: len(found) for verdict, found in verdicts.items()})

# A sampled token's advantage is the teacher's log-probability less the student's. An injected one
# is simply imitated.
figure, panels = plt.subplot_mosaic(
    [["tokens"] * 2, ["accuracy", "repairs"]], figsize=(11, 7.5), height_ratios=[1, 1.1]
)
for row, (verdict, found) in enumerate(item for item in verdicts.items() if item[1]):
    turns = found[0].turns
    with torch.no_grad():
        advantages = Scorer()(teacher.model, turns) - Scorer()(student.model, turns)
    tokens = [token for turn in turns for token in zip(turn.ids, turn.marks, strict=True)]
    panels["tokens"].text(
        -0.7, row, f"{verdict}\n{len(found)} of {len(played)}", ha="right", va="center"
    )
    for place, ((token, mark), advantage) in enumerate(
        zip(tokens, advantages.tolist(), strict=True)
    ):
        text = student.chat.text.decode([token]).strip().split("\n")[0].strip("<|>") or "\\n"
        colour = {
            Mark.SAMPLED: plt.cm.RdBu(0.5 + 0.3 * math.tanh(advantage / 2)),
            Mark.INJECTED: "#fbeea0",
            Mark.GLUE: "#ddd",
        }[mark]
        note = f"{advantage:+.1f}" if mark == Mark.SAMPLED else mark.name.lower()
        panels["tokens"].add_patch(
            plt.Rectangle((place - 0.48, row - 0.35), 0.96, 0.7, fc=colour, ec=GREY)
        )
        panels["tokens"].text(
            place, row, f"{text[:10]}\n{note}", ha="center", va="center", fontsize=7
        )
panels["tokens"].set(
    title=(
        "Each token's advantage: blue if the teacher likes it more than the student does, "
        "red if less"
    )
)
panels["tokens"].set(xlim=(-2.4, 15.6), ylim=(2.5, -0.5), xticks=[], yticks=[], frame_on=False)

# Part 2: distil for a few steps, without the gate and with it. Both recipes are the demo's.
accuracy = {}
for name, colour in (("mopd", GREY), ("og-mopd", BLUE)):
    out = course.out / f"06_{name}"
    shutil.rmtree(out, ignore_errors=True)  # the trainer would leave a finished run as it is
    keys = {
        "data": DATA,
        "steps": STEPS,
        "eval": {"data": HELD_OUT, "every": 4},
        "algorithm": {"teachers": teachers},
    }
    train(f"demo/{name}", model=course.base(), out=out, **keys)
    metrics = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    accuracy[name] = {
        row["step"]: row["eval/accuracy"] for row in metrics if "eval/accuracy" in row
    }
    panels["accuracy"].plot(
        *zip(*accuracy[name].items(), strict=True), "o-", color=colour, label=name.upper()
    )
    print(
        f"{name}: from {accuracy[name][0]:.0f}% to {accuracy[name][STEPS]:.0f}% right, "
        "with no gate to help"
    )

# MOPD learns from the teacher alone. The gate also uses the rows' evidence, so its student can pass
# a weak teacher.
teacher_accuracy = evaluate(teacher, HELD_OUT)["accuracy"]
print(f"The teacher: {teacher_accuracy:.0f}% right")
panels["accuracy"].axhline(teacher_accuracy, color="black", linestyle=":", label="the teacher")
repairs = {row["step"]: 100 * row["repair_rate"] for row in metrics if "repair_rate" in row}
panels["repairs"].plot(*zip(*repairs.items(), strict=True), "o-", color=ORANGE)
panels["repairs"].set(
    title="The gate is needed less and less", xlabel="step", ylabel="% repaired", ylim=(0, 105)
)
panels["accuracy"].set(
    title="Held out, with no gate", xlabel="step", ylabel="% right, of 100", ylim=(0, 105)
)
panels["accuracy"].legend(loc="lower right")
course.save(figure, "06_gating_and_distillation.png")
