"""Lesson 5: GD-GRPO in one flat loop.

Play each question several times, and make the better episodes likelier. That is GRPO. GD-GRPO adds
two things: the reward pays for a call that lands on the evidence, and half of the episodes lose
their first view after a call.

The trainer does the same, and adds what a large model needs: micro-batches, checkpoints and a
faster sampler. Its ratio clipping is left out here, since with one update for each batch the ratio
is always 1.
"""

import random

import torch
from course import BLUE, GREY, ORANGE, Course, plt

from reframe_agents import Rollouts, Sampling, Scorer, TransformersPolicy, evaluate, load_model
from reframe_algos.demo import SETTINGS
from reframe_env import EpisodeSpec, load_dataset

STEPS = 50
QUESTIONS = 8
ROLLOUTS = 8
DROP_PROBABILITY = 0.5
KL_WEIGHT = 0.03
LEARNING_RATE = 1e-3
TOKEN_DIVISOR = (
    8  # a constant in place of each turn's own length, which would go easy on long wrong turns
)
HELD_OUT = "drawn:image,size=tiny,split=test,rows=200"

course = Course(__doc__)
model = load_model(course.base(), SETTINGS, device="cpu", train=True)
reference = load_model(course.base(), SETTINGS, device="cpu")  # stays as it is
rollouts = Rollouts(TransformersPolicy(model, Sampling(temperature=1)), SETTINGS)
greedy = TransformersPolicy(model, Sampling(temperature=0))
score = Scorer()  # from a model and some turns to the log-probability of each of their tokens

weights = list(model.trained_parameters().values())
optimizer = torch.optim.AdamW(weights, LEARNING_RATE, betas=(0.9, 0.98), weight_decay=0)
schedule = torch.optim.lr_scheduler.LambdaLR(
    optimizer, lambda step: min((step + 1) / 5, 1 - step / STEPS)
)
data = load_dataset("drawn:image,size=tiny", SETTINGS)
rng = random.Random(0)
held_out = {0: evaluate(greedy, HELD_OUT)}
history = []

for step in range(STEPS):
    # 1. Play. `progress` fades the bonus for calling, which is there only to get the habit started.
    specs = [
        EpisodeSpec(sample, drop_original=rng.random() < DROP_PROBABILITY, progress=step / STEPS)
        for sample in data[step * QUESTIONS : (step + 1) * QUESTIONS]
        for _ in range(ROLLOUTS)
    ]
    trajectories = list(rollouts.play(specs, seed=step))

    # 2. Reward: the answer, a bonus for a useful call, its overlap with the evidence, and fines for
    #    mistakes.
    rewards = torch.tensor(
        [trajectory.outcome.total for trajectory in trajectories], dtype=torch.float64
    )

    # 3. Advantage: how an episode did beside the others on its question. Those that lose their
    #    first view have a harder task, so they are compared only with each other.
    subgroups = [(spec.sample.id, spec.drop_original) for spec in specs]
    advantages = torch.zeros_like(rewards)
    for subgroup in set(subgroups):
        members = torch.tensor([other == subgroup for other in subgroups])
        if members.sum() > 1:
            advantages[members] = (rewards[members] - rewards[members].mean()) / (
                rewards[members].std() + 1e-4
            )

    # 4. Give each token its episode's advantage. A badly formed last turn is never reinforced.
    turns = []
    token_advantages = []
    token_weights = []
    for trajectory, advantage in zip(trajectories, advantages.tolist(), strict=True):
        for turn in trajectory.turns:
            invalid = turn is trajectory.turns[-1] and trajectory.outcome.faults
            turns.append(turn)
            token_advantages += [min(advantage, 0) if invalid else advantage] * len(turn.ids)
            token_weights += [
                1 / (len(trajectories) * len(trajectory.turns) * TOKEN_DIVISOR)
            ] * len(turn.ids)

    # 5. Score each turn in the very context that it was sampled from: after dropout, that has no
    #    first view.
    logprobs = score(model, turns)
    with torch.no_grad():
        reference_logprobs = score(reference, turns)

    # 6. Raise each token's log-probability by its advantage, and stay near the reference.
    log_ratio = reference_logprobs - logprobs
    divergence = (log_ratio.exp() - log_ratio - 1).clamp_max(10)
    loss = torch.tensor(token_weights) @ (
        -torch.tensor(token_advantages) * logprobs + KL_WEIGHT * divergence
    )
    optimizer.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(weights, 1.0)
    optimizer.step()
    schedule.step()

    outcomes = [trajectory.outcome for trajectory in trajectories]
    history.append(
        100 * torch.tensor([[o.valid_calls > 0, o.iou, o.answer] for o in outcomes]).mean(0)
    )
    if (step + 1) % 10 == 0:
        held_out[step + 1] = found = evaluate(greedy, HELD_OUT)
        print(
            f"step {step + 1}: {found['accuracy']:.0f}% right on held-out questions, "
            f"{found['call_rate']:.0f}% call"
        )

model.save(course.out / "05_specialist" / "model")

calls, overlap, right = torch.stack(history).T.tolist()
figure, (left_panel, right_panel) = plt.subplots(1, 2, figsize=(10, 4), sharey=True)
left_panel.plot(calls, color=ORANGE, label="episodes with a valid call")
left_panel.plot(overlap, color=BLUE, label="overlap with the evidence")
left_panel.set(title="First it learns to call, and where", ylabel="%", ylim=(0, 105))
right_panel.plot(right, color=GREY, label="right in training, sampled")
right_panel.plot(
    list(held_out),
    [s["accuracy"] for s in held_out.values()],
    "o-",
    color=BLUE,
    label="right, held out",
)
right_panel.set(title="Then its answers improve")
for panel in (left_panel, right_panel):
    panel.set(xlabel="step")
    panel.legend(loc="lower right")
course.save(figure, "05_gd_grpo.png")
