from functools import partial

import pytest

from reframe_agents.evaluation.released_rules import as_released
from reframe_env.benchmarks import rules
from reframe_env.benchmarks.question import Question, by_its_letter


@pytest.mark.parametrize(
    ("rule", "truth", "answer", "then", "now"),
    [
        (rules.same_letter, "C", "Option A fails, so the answer is C", 0, 1),
        (rules.contains_parts, "3.5", "35", 1, 0),
        (rules.same_text, "CAT", "CATS", 1, 0),
        (rules.relative_accuracy, 5, "4", 0.6, 0.6),
        (rules.relative_accuracy, 1000, "1{,}000", 0, 1),
        (rules.span_iou, (2, 6), "2-4", 0, 0.5),
        (rules.span_iou, (2, 6), "[2, 4]", 0.5, 0.5),
        (rules.track_iou, [(4, 0, 0, 10, 10)], '{"4": [0, 0, 10, 10]}', 0, 1),
        (rules.track_iou, [(4, 0, 0, 10, 10)], "[[4, 0, 0, 10, 5]]", 0.5, 0.5),
    ],
)
def test_an_evaluation_of_the_first_release_keeps_its_benchmarks_rule(
    rule, truth, answer, then, now
):
    question = Question("1", "?", "gold", None, "", "", rule=partial(rule, truth), judge=None)
    assert question.score(answer) == pytest.approx(now)
    assert as_released(question, "any").score(answer) == pytest.approx(then)


def test_it_keeps_the_strict_match_where_a_letter_is_now_read():
    question = by_its_letter(Question("1", "?", "\\boxed{C}", None, "", ""))
    assert question.score("", "C") == 1
    assert as_released(question, "video-mme").score("", "C") == 0
