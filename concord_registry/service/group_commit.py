"""Gathers the requests that arrive during one commit into the next. None waits on a timer."""

import asyncio
from collections.abc import Mapping, Sequence

from starlette.concurrency import run_in_threadpool

from concord_registry import Registry
from concord_registry.scoring.answers import Answer
from concord_registry.scoring.requests import Request
from concord_registry.service.metrics import Metrics

MOST_REQUESTS = 64
FEW_SAMPLES = 32
# An answer takes about this many turns of the loop to go out, and the next request to come in.
QUIET_TURNS = 5


class Gatherer:
    def __init__(self, registry: Registry, metrics: Metrics) -> None:
        self._registry, self._metrics = registry, metrics
        self._waiting: list[tuple[Request, asyncio.Future[Answer | Exception]]] = []
        self._working: asyncio.Task[None] | None = None

    async def score(self, request: Request) -> Answer:
        if isinstance(request.values, Mapping) and len(request.values) <= FEW_SAMPLES:
            future = asyncio.get_running_loop().create_future()
            self._waiting.append((request, future))
            if self._working is None or self._working.done():
                self._working = asyncio.create_task(self._work())
            outcome: Answer | Exception = await future
        else:
            # A file or a cohort would hold up the single patients behind it.
            (outcome,) = await run_in_threadpool(self._score, [request])
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def _work(self) -> None:
        while self._waiting:
            await self._arrivals()
            group, self._waiting = self._waiting[:MOST_REQUESTS], self._waiting[MOST_REQUESTS:]
            # Its own thread, apart from those that pages and uploads queue for.
            outcomes = await asyncio.to_thread(self._score, [request for request, _ in group])
            for (_, future), outcome in zip(group, outcomes, strict=True):
                if not future.cancelled():
                    future.set_result(outcome)

    async def _arrivals(self) -> None:
        """Let the loop read what has come in already, as most of a commit's cost is fixed."""
        quiet = 0
        while quiet < QUIET_TURNS and (count := len(self._waiting)) < MOST_REQUESTS:
            await asyncio.sleep(0)
            quiet = quiet + 1 if len(self._waiting) == count else 0

    def _score(self, requests: Sequence[Request]) -> Sequence[Answer | Exception]:
        try:
            outcomes = self._registry.score_many(requests)
        except Exception as error:
            return [error] * len(requests)
        self._metrics.group.observe(len(requests))
        for answer in outcomes:
            if isinstance(answer, Answer) and not answer.replayed:
                for call in answer.scored.call:
                    self._metrics.samples(answer.version.ref, call).inc()
        return outcomes
