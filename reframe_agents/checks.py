"""Finding what would break a run on a model, before the run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from reframe_agents.baselines import RandomPolicy
from reframe_agents.engines.registry import evaluation_settings
from reframe_agents.engines.transformers_engine import TransformersPolicy
from reframe_agents.models.loading import load_model
from reframe_agents.models.model import Model
from reframe_agents.models.precision import uses_bfloat16
from reframe_agents.models.segments import Visual
from reframe_agents.policy import Context
from reframe_agents.rollout import Rollouts
from reframe_agents.scoring.scorer import Scorer, stock_logprobs
from reframe_agents.trajectory import Mark, Turn
from reframe_env import (
    Answer,
    CropImage,
    Episode,
    EpisodeSpec,
    InputError,
    Move,
    Reply,
    SelectFrames,
    Settings,
    load_dataset,
)
from reframe_env.rules.actions import Action
from reframe_env.rules.attempt import Call
from reframe_env.tools.trials import try_tools

__all__ = ["Check", "assert_model_works", "check_model"]

_CROP = CropImage(1, (100, 200, 700, 600))
_SMALL = {
    "image_tokens": 64,
    "crop_tokens": 24,
    "frame_tokens": 16,
    "selected_frame_tokens": 24,
    "turn_tokens": 96,
}
_SAMPLED_EPISODES = 8


@dataclass(frozen=True)
class Check:
    """One finding. If it has not passed, `detail` names the fix."""

    name: str
    passed: bool
    detail: str


class _Failure(Exception):
    pass


def check_model(
    name: str, *, adapter: str | None = None, device: str = "auto", **changes: Any
) -> list[Check]:
    """Run every check on small drawn questions. `changes` are to the environment's settings."""
    settings = evaluation_settings(name, **changes)
    settings = settings.replace(
        **{key: min(most, getattr(settings, key)) for key, most in _SMALL.items()}
    )
    # The model's own checks use crop and select, whichever tools it is given.
    probe = _Probe(load_model(name, settings.replace(tools=None), adapter=adapter, device=device))
    checks: dict[str, Callable[[], str]] = {
        "every picture reaches the model": probe.pictures_arrive,
        "dropout removes the pixels": probe.dropout_removes,
        "placeholders in a question stay text": probe.text_stays_text,
        "the fast path equals the plain one": probe.paths_agree,
        "the sampler agrees with the scorer": probe.sampler_agrees,
        "it can be played": probe.calls_tools,
    }
    if settings.tools:
        checks["its tools can be called"] = partial(probe.tools_work, settings)
    results = []
    for title, check in checks.items():
        try:
            with torch.no_grad():
                results.append(Check(title, True, check()))
        except (_Failure, InputError) as failure:
            results.append(Check(title, False, str(failure)))
        except Exception as error:  # an unknown model or a user's adapter can fail in any way
            fix = "It needs an adapter."
            if probe.model.adapter.fast:
                fix = "Mend the adapter, or use the generic one."
            detail = f"Running it raised {type(error).__name__}: {error!s:.300} {fix}"
            results.append(Check(title, False, detail))
    return results


def assert_model_works(name: str, **options: Any) -> None:
    """Fail a test, with each fix, unless every check of `check_model` passes."""
    checks = check_model(name, **options)
    failed = [f"{check.name}: {check.detail}" for check in checks if not check.passed]
    if failed:
        raise AssertionError("\n".join(failed))


@dataclass
class _Script:
    texts: Sequence[str]

    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        return [Reply(self.texts[len(context.episode.attempts)]) for context in contexts]


class _Probe:
    """Each public method is a check: it returns what it saw, or raises `_Failure`."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.rollouts = Rollouts(TransformersPolicy(model), model.settings)
        self.images = load_dataset("drawn:image,split=check", model.settings)
        video = load_dataset("drawn:video,split=check", model.settings)[0]
        self.video = replace(video, sources=video.sources[:2])
        self.tolerance = 0.1 if uses_bfloat16(model.device, model.settings) else 1e-3

    def pictures_arrive(self) -> str:
        places = {
            "original image": self._turns(EpisodeSpec(self.images[0]), _CROP)[0],
            "crop": self._turns(EpisodeSpec(self.images[0]), _CROP)[1],
            "video": self._turns(EpisodeSpec(self.video), Answer("A"))[0],
        }
        if self.rollouts.dialect.selects:
            places["selected frame"] = self._turns(EpisodeSpec(self.video), SelectFrames([1]))[1]
        for kind, turn in places.items():
            last = max(
                place for place, segment in enumerate(turn.context) if isinstance(segment, Visual)
            )
            context = list(turn.context)
            context[last] = _repainted(cast(Visual, context[last]))
            if _gap(self._score(turn), self._score(replace(turn, context=tuple(context)))) < 1e-7:
                raise _Failure(
                    f"The scores do not change with the pixels of the {kind}. Check that the "
                    "vision tower and its projector have their trained weights, and that the "
                    "adapter's encode uses its pictures."
                )
        return ", ".join(places)

    def dropout_removes(self) -> str:
        first, *others = (sample.sources[0] for sample in self.images[:3])
        specs = [
            EpisodeSpec(replace(self.images[0], sources=(first, other)), drop_original=True)
            for other in others
        ]
        if _gap(*(self._score(self._turns(spec, _CROP)[1]) for spec in specs)) > 1e-6:
            raise _Failure(
                "A dropped image still changes the scores. "
                "The model and its adapter must keep no state."
            )
        return "a dropped image leaves no trace in the scores"

    def text_stays_text(self) -> str:
        text = self.model.chat.text
        typed = " ".join(text.added_ids)
        spelled = {token for word in text.added_ids for token in text.spell(word)}
        leaked = spelled & text.special_ids
        if leaked:
            raise _Failure(
                f"Typing {text.decode([min(leaked)])!r} gives that control token. Take it out of "
                "the tokenizer's ordinary vocabulary, and keep it as an added token only."
            )
        if self._controls("?") != self._controls(typed[:2000]):
            raise _Failure(
                "A question's text changes the prompt's control tokens. The dialect must give it "
                "as a plain str."
            )
        return f"{len(text.added_ids)} added tokens tried"

    def paths_agree(self) -> str:
        if not self.model.adapter.fast:
            return "it has no fast path, and runs a row at a time; an adapter would add speed"
        specs = [EpisodeSpec(self.images[0], drop_original=drop) for drop in (False, True)]
        turns = [turn for spec in specs for turn in self._turns(spec, _CROP)]
        with self.model.running():
            stock = stock_logprobs(self.model, turns[1])
        gap = _gap(self._score(turns[1]), stock)
        if gap > 10 * self.tolerance:
            raise _Failure(
                f"The adapter's features give scores {gap:.2g} from the model's own forward pass. "
                "Make encode do what the processor and get_image_features do, or use the generic "
                "adapter."
            )
        gap = _gap(Scorer()(self.model, turns), Scorer(tree=False)(self.model, turns))
        if gap > self.tolerance:
            raise _Failure(
                f"The prefix tree's scores are {gap:.2g} from the plain ones. The tree knows only "
                "full causal attention and Qwen3.5's linear attention. Use the generic adapter."
            )
        return f"at most {gap:.1g} apart"

    def sampler_agrees(self) -> str:
        def crop_first(episode: Episode, move: Move) -> Call | None:
            return None if episode.attempts else _CROP.as_call()

        rollouts = Rollouts(self.rollouts.policy, self.model.settings.replace(turn_tokens=8))
        specs = [EpisodeSpec(self.images[0], drop_original=drop) for drop in (False, True)]
        played = rollouts.play(specs, intervene=crop_first if rollouts.dialect.repairs else None)
        turns = [turn for trajectory in played for turn in trajectory.turns]
        counts = [turn.marks.count(Mark.SAMPLED) for turn in turns]
        scored = torch.cat(
            [self._score(turn)[:count] for turn, count in zip(turns, counts, strict=True)]
        )
        reported = [
            value
            for turn, count in zip(turns, counts, strict=True)
            for value in (turn.reply.logprobs or ())[:count]
        ]
        gap = _gap(scored, scored.new_tensor(reported))
        if gap > self.tolerance:
            raise _Failure(
                f"The sampler's log-probabilities are {gap:.2g} from the scorer's, so training "
                "would be off-policy. Use the generic adapter; if this is it, the model's cache "
                "is at fault, so upgrade transformers."
            )
        return f"at most {gap:.1g} apart"

    def calls_tools(self) -> str:
        played = self.rollouts.play([EpisodeSpec(self.images[0])] * _SAMPLED_EPISODES)
        valid = sum(trajectory.outcome.valid_calls > 0 for trajectory in played)
        seen = f"{valid} of {_SAMPLED_EPISODES} sampled episodes made a valid call"
        if valid:
            return seen
        return f"{seen}. Warm it up with algorithm=sft before any reinforcement learning"

    def tools_work(self, settings: Settings) -> str:
        samples = [self.images[0], load_dataset("drawn:brief,split=check", settings)[0]]
        # Their schemas must fit in the context, and pass through the model's chat template.
        rollouts = Rollouts(RandomPolicy(), settings, chat=self.model.chat)
        list(rollouts.play([EpisodeSpec(sample) for sample in samples]))
        trials = try_tools(samples, settings)
        for trial in trials:
            if not trial.passed:
                raise _Failure(str(trial))
        return " ".join(map(str, trials))

    def _turns(self, spec: EpisodeSpec, action: Action) -> tuple[Turn, ...]:
        episode = Episode(spec, self.model.settings)
        texts = [self.rollouts.dialect.read(move, episode).text for move in (action, Answer("A"))]
        return next(
            Rollouts(_Script(texts), self.model.settings, chat=self.model.chat).play([spec])
        ).turns

    def _score(self, turn: Turn) -> Tensor:
        return Scorer(tree=False)(self.model, [turn])

    def _controls(self, question: str) -> list[int]:
        """Return the control tokens in the prompt for a question."""
        spec = EpisodeSpec(replace(self.images[0], question=question))
        turn = self._turns(spec, Answer("A"))[0]
        added = self.model.chat.text.special_ids
        return [
            token
            for segment in turn.context
            if isinstance(segment, tuple)
            for token in segment
            if token in added
        ]


def _repainted(visual: Visual) -> Visual:
    return replace(
        visual,
        views=tuple(
            replace(view, source=replace(view.source, kind="grey")) for view in visual.views
        ),
    )


def _gap(a: Tensor, b: Tensor) -> float:
    return (a - b).abs().nan_to_num(torch.inf).max().item()
