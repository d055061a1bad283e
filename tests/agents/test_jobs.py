"""The scheduler, against a policy whose replies take a known number of ticks."""

import pytest

from reframe_agents import Reply
from reframe_agents.jobs import run_jobs
from reframe_agents.policy import Request


class Ticking:
    """A reply takes as many ticks as its seed says. With seed 13, the whole engine fails."""

    def __init__(self):
        self.ticks = 0
        self.answered = []
        self.most_at_once = 0

    def as_completed(self, waiting, *, slots):
        left = {}
        while waiting or left:
            while waiting and len(left) < slots:
                request = waiting.popleft()
                left[request] = request.seed
            self.most_at_once = max(self.most_at_once, len(left))
            if any(request.seed == 13 for request in left):
                raise MemoryError
            self.ticks += 1
            left = {request: ticks - 1 for request, ticks in left.items()}
            for request in [request for request, ticks in left.items() if not ticks]:
                del left[request]
                self.answered.append(request.seed)
                yield request, Reply(str(request.seed))


def turns(*lengths, error=None):
    said = []
    for length in lengths:
        try:
            said.append((yield Request(None, length)).text)
        except MemoryError:
            said.append("failed")
    if error:
        raise error
    return " ".join(said)


def test_a_long_reply_holds_up_no_other_job_and_values_keep_their_order():
    policy = Ticking()
    jobs = [turns(12), turns(1, 2, 3), turns(), turns(4), turns(1, 1)]
    assert list(run_jobs(policy, jobs, slots=2)) == ["12", "1 2 3", "", "4", "1 1"]
    assert (policy.ticks, policy.most_at_once) == (12, 2)


def test_values_behind_a_stuck_job_are_bounded():
    policy = Ticking()
    values = run_jobs(policy, [turns(1000), *(turns(1) for _ in range(500))], slots=2)
    assert next(values) == "1000"
    assert len(policy.answered) == 129
    assert list(values) == ["1"] * 500


def test_the_first_jobs_error_is_raised_after_the_values_before_it():
    policy = Ticking()
    jobs = [turns(5, 5), turns(4, error=KeyError()), turns(1, error=OSError()), turns(3, 7)]
    values = run_jobs(policy, [*jobs, turns(9)], slots=4)
    assert next(values) == "5 5"
    with pytest.raises(KeyError):
        next(values)
    assert policy.answered == [1, 3, 4, 5, 5]


def test_an_engines_failure_is_isolated_only_on_request():
    def jobs():
        return [turns(1, 2), turns(3), turns(1, 13, 4), turns(5), turns(6)]

    with pytest.raises(MemoryError):
        list(run_jobs(Ticking(), jobs(), slots=4))
    policy = Ticking()
    values = list(run_jobs(policy, jobs(), slots=4, isolate=True))
    assert values == ["1 2", "3", "1 failed 4", "5", "6"]
    assert sorted(policy.answered) == [1, 1, 2, 3, 4, 5, 6]


def test_a_wrapper_that_hands_on_its_engines_attributes_is_still_asked_through_act():
    class Wrapper:
        engine = Ticking()

        def __getattr__(self, name):
            return getattr(self.engine, name)

        def act(self, contexts, *, seeds):
            return [Reply("wrapped") for _ in contexts]

    assert list(run_jobs(Wrapper(), [turns(1)], slots=1)) == ["wrapped"]
