"""Answer every row of a file, and write each answer with where the model looked."""

import argparse
from collections.abc import Generator, Iterable, Mapping

from reframe_agents import Rollouts
from reframe_agents.agent import AgentResult
from reframe_agents.engines.registry import evaluation_settings
from reframe_agents.engines.spec import PolicySpec
from reframe_agents.jobs import Job, run_jobs
from reframe_cli import options, row_job
from reframe_cli.output import print_json
from reframe_cli.row_job import Line, Row
from reframe_env import EpisodeSpec, Sample, Settings
from reframe_env.files.overrides import read_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    row_job.add_arguments(parser, batch_size=16)


def run(arguments: argparse.Namespace) -> int:
    settings = evaluation_settings(arguments.model, **options.read_settings(arguments.settings))
    out = row_job.output_path(arguments.out)
    rows = row_job.Rows(arguments, settings)
    report = row_job.run_job(_Predict(arguments, settings), rows, out, arguments.batch_size)

    counts = report.counts()
    counts["unanswered"] = sum(line["answer"] == "" for line in report.parsed())
    if arguments.json:
        print_json({"out": str(out), **counts})
    else:
        _print_counts(counts, arguments.out)
    return report.status


def _print_counts(counts: Mapping[str, int], out: str) -> None:
    answered = counts["rows"] - counts["failed"] - counts["unanswered"]
    print(f"{answered} of {counts['rows']} rows are answered, in {out}")
    if counts["unanswered"]:
        print(f"In {counts['unanswered']}, the model marked no answer. Their lines hold its reply.")
    if counts["failed"]:
        print(f"{counts['failed']} failed. Their lines say why; the same command tries them again.")


class _Predict:
    name = "predict"

    def __init__(self, arguments: argparse.Namespace, settings: Settings) -> None:
        self.settings = settings
        self.seed = arguments.seed
        self.batch_size = arguments.batch_size
        self.spec = PolicySpec(
            model=arguments.model,
            served_model=arguments.served_model,
            engine=arguments.engine,
            engine_options=read_overrides(arguments.engine_option),
            adapter=arguments.adapter,
            device=arguments.device,
        ).named()
        self.conditions: object = (row_job.conditions_of(self.spec, settings), self.seed)

    def lines(self, rows: Iterable[Row]) -> Generator[Line | Exception]:
        rollouts = Rollouts(self.spec.load(self.settings), self.settings)
        jobs = (self._answer(rollouts, row.sample) for row in rows if row.sample)
        yield from run_jobs(rollouts.policy, jobs, slots=self.batch_size, isolate=True)

    def _answer(self, rollouts: Rollouts, sample: Sample) -> Job[Line | Exception]:
        try:
            playing = yield from rollouts.start(EpisodeSpec(sample), seed=self.seed).job()
        except row_job.ROW_ERRORS as error:
            return error.with_traceback(None)
        return _line(AgentResult(playing.trajectory()))

    def failed(self, row: Row, cause: str) -> Line:
        return {"id": row.id, "answer": None, "looks": [], "error": cause}


def _line(result: AgentResult) -> Line:
    line: Line = {
        "id": result.trajectory.episode.sample.id,
        "answer": result.answer,
        "looks": [look.as_json() for look in result.looks],
    }
    if not result.answer:
        line["reply"] = result.reply
    return line
