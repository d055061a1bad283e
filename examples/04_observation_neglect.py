"""Lesson 4: observation neglect, measured.

A model can call a tool and then ignore what comes back. Accuracy does not show that, so we run an
experiment: make the right call for it, keep every word the same, and change only the pixels that
return.
"""

import numpy as np
from course import BLUE, ORANGE, Course, plt

from reframe_agents import Rollouts, evaluate, forced_contexts, load_policy
from reframe_env import load_dataset

course = Course(__doc__)
CONDITIONS = {"gt": "the evidence", "random": "another region", "blank": "grey"}

# The second model has the fault planted in it, so we know what the measurement should find.
policies = {
    "base": load_policy(course.base()),
    "with planted neglect": load_policy(course.neglectful()),
}
questions = load_dataset("drawn:image,size=tiny,split=test,rows=200", policies["base"].settings)

accuracy = {}
dependence = {}
for name, policy in policies.items():
    scores = evaluate(policy, questions, dependence=True)
    accuracy[name] = [scores["conditions"][key] for key in CONDITIONS]
    with_evidence, with_other, with_grey = accuracy[name]

    # Of the errors that it makes when the crop is useless, what share does the real crop remove?
    uninformed = (with_other + with_grey) / 2
    dependence[name] = 100 * (with_evidence - uninformed) / (100 - uninformed)
    print(
        f"{name}: {scores['accuracy']:.0f}% right when left to itself, "
        f"dependence {dependence[name]:.0f}"
    )

figure, panels = plt.subplot_mosaic(
    [["first", *CONDITIONS], ["bars"] * 4], figsize=(8, 6.4), height_ratios=[1, 1.9]
)
contexts = forced_contexts(Rollouts(policy, policy.settings), questions[0])
shown = {"first": contexts["gt"].pictures[0]} | {
    key: contexts[key].pictures[-1] for key in CONDITIONS
}
for key, picture in shown.items():
    panels[key].imshow(picture)
    panels[key].set(title=CONDITIONS.get(key, "first view"), xticks=[], yticks=[], frame_on=False)
for name, shift, colour in zip(policies, (-0.2, 0.2), (BLUE, ORANGE), strict=True):
    label = f"{name}: dependence {dependence[name]:.0f}"
    bars = panels["bars"].bar(np.arange(3) + shift, accuracy[name], 0.38, color=colour, label=label)
    panels["bars"].bar_label(bars, fmt="%.0f")
panels["bars"].set_xticks(range(3), [f"given {words}" for words in CONDITIONS.values()])
panels["bars"].set(ylabel=f"% right, of {len(questions)}", ylim=(0, 108))
panels["bars"].legend(loc="upper right")
figure.suptitle(questions[0].question.splitlines()[0])
course.save(figure, "04_observation_neglect.png")
