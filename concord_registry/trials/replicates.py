"""Runs many simulated trials at once, with the real draw and the protocol's primary test.

Arrays have a row for each trial, and a column for each randomised subject in order of arrival.
Subjects arrive at a steady rate, survival is exponential, and nobody drops out.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from statistics import NormalDist

import numpy as np
import pandas as pd

from concord_contracts.cohort import Flags, Floats, Outcome, Positions
from concord_contracts.errors import InputError
from concord_contracts.method import NO_CALL
from concord_registry.stats.stratified import (
    CONTROL,
    NEITHER,
    TREATED,
    log_rank_z,
    mantel_haenszel_z,
    two_by_two,
)
from concord_registry.stats.trial_results import significance_level
from concord_registry.trials.design import Design
from concord_registry.trials.protocol import Primary
from concord_registry.trials.randomisation import METHODS, draw
from concord_registry.trials.scenario import Population, Scenario
from concord_stats.jit import kernel

# Subjects in one batch of trials, whose arrays then fit the processor's cache.
BATCH = 32_000

# numba would not notice a change in `draw`'s file, but its results may never change.
_draw = kernel(inner=True)(draw)


@kernel()
def _allocate(
    method: int,
    sizes: Positions,
    probability: float,
    slots: Positions,
    rows: Positions,
    options: Positions,
    profile: Positions,
    numbers: Floats,
) -> Positions:
    """Draw each subject's option. `slots`, `rows` and `options` have a row for each profile."""
    drawn = np.empty_like(profile)
    counts = np.zeros((rows.max() if rows.size else 0) + options.shape[1], np.int64)
    own = np.zeros(rows.shape[1], np.int64)
    for trial in range(profile.shape[0]):
        counts[:] = 0
        for i in range(profile.shape[1]):
            p, first, second = profile[trial, i], numbers[0, trial, i], numbers[1, trial, i]
            for factor in range(len(own)):
                own[factor] = rows[p, factor]
            slot = _draw(method, slots[p], sizes, probability, counts, own, first, second)
            drawn[trial, i] = options[p, slot]
    return drawn


@kernel()
def _follow(
    entry: Floats, lifetime: Floats, end: Floats, arm: Positions
) -> tuple[Floats, Flags, Positions]:
    """Give the times, events and arms that each trial has at its `end`."""
    time, event, seen = np.empty_like(lifetime), np.empty(arm.shape, np.bool_), np.empty_like(arm)
    for trial in range(arm.shape[0]):
        for i in range(arm.shape[1]):
            time[trial, i] = min(lifetime[trial, i], end[trial] - entry[i])
            event[trial, i] = entry[i] + lifetime[trial, i] <= end[trial]
            seen[trial, i] = arm[trial, i] if entry[i] <= end[trial] else NEITHER
    return time, event, seen


def _codes(values: Iterable[Hashable]) -> Positions:
    """Number values from 0, in the order first met."""
    seen: dict[Hashable, int] = {}
    return np.array([seen.setdefault(value, len(seen)) for value in values], dtype=np.intp)


class Simulator:
    """A design and a population, as arrays with a row for each profile that is randomised.

    A subject's cell is the position, in an array of profiles by options, of what they drew.
    """

    def __init__(self, design: Design, population: Population) -> None:
        groups = {group.name: group for group in design.groups if group.randomise}
        plan, analysis = design.protocol.randomisation, design.protocol.analysis
        self.profiles = [profile for profile in population.profiles if profile.group in groups]
        if plan is None or not self.profiles:
            raise InputError(
                "The protocol randomises nobody in this scenario, so there is nothing to simulate.",
                "Give a group `randomise`, and check the scenario's `prevalence`.",
            )
        self.plan, self.groups = plan, [groups[profile.group] for profile in self.profiles]
        self.weights = np.array([population.profiles[profile] for profile in self.profiles])
        self.pool = np.repeat(np.arange(len(self.profiles)), self.weights)
        self.width = max(len(group.options) for group in self.groups)
        self.slots = np.array([len(group.slots) for group in self.groups])
        self.options = np.zeros((len(self.profiles), self.slots.max()), dtype=np.intp)
        self.ratios = np.full((len(self.profiles), self.width), np.nan)
        for row, group in enumerate(self.groups):
            options = [group.options.index(option) for option in group.slots]
            self.options[row, : len(options)] = options
            self.ratios[row, : len(group.options)] = np.bincount(options)
        keys = _codes(key for profile in self.profiles for key in profile.strata)
        self.rows = keys.reshape(len(self.profiles), -1) * self.slots.max()
        levels = zip(*((profile.group, *profile.factors) for profile in self.profiles), strict=True)
        self.factors = np.column_stack([_codes(values) for values in levels])
        self.primary = analysis.primary if analysis else None
        self.survival = analysis is not None and analysis.outcome.response is None
        self.arm = np.full(self.ratios.shape, NEITHER)
        if self.primary is not None:
            self._set_comparison(self.primary)

    def _set_comparison(self, primary: Primary) -> None:
        """Give each cell its arm, and its response rate or median with and without the effect."""
        self.effect, self.null = np.zeros((2, *self.arm.shape))
        for row, (profile, group) in enumerate(zip(self.profiles, self.groups, strict=True)):
            if profile.effects:
                cells = row, [group.options.index(name) for name in (primary.arm, primary.against)]
                control, margin = profile.effects[1], primary.margin or 1
                odds = control / (control + (1 - control) * margin) if not self.survival else 0
                self.arm[cells], self.effect[cells] = (TREATED, CONTROL), profile.effects
                self.null[cells] = control / margin if self.survival else odds, control
        if (self.arm == NEITHER).all():
            raise InputError(
                "Nobody in this scenario enters the primary comparison.", "Check its `prevalence`."
            )
        self.stratum = _codes(map(tuple, self.factors))
        no_call = [profile.marker == NO_CALL for profile in self.profiles]
        self.marker = np.where(no_call, -1, _codes(profile.marker for profile in self.profiles))

    @property
    def compared_share(self) -> float:
        """The share of the randomised who are in the primary comparison."""
        chances = np.nansum(self.ratios * (self.arm != NEITHER), axis=1) / self.slots
        return float(np.average(chances, weights=self.weights))

    def allocate(self, profile: Positions, numbers: Floats) -> Positions:
        """Give each subject's position among their group's options, from two random `numbers`."""
        plan = self.plan
        settings = METHODS[plan.method], np.array(plan.sizes, np.intp), plan.probability or 0.0
        return _allocate(*settings, self.slots, self.rows, self.options, profile, numbers)

    def run(self, scenario: Scenario, replicates: int, stream: int, whole: bool) -> pd.DataFrame:
        """Give a row for each trial, which says whether its test was `significant`.

        If `whole`, it also has the test under the `null` hypothesis, and the imbalances. Each
        `stream` has its own random numbers.
        """
        rng = np.random.default_rng([scenario.seed, stream])
        size = max(BATCH // max(scenario.subjects, self.arm.size), 1)
        sizes = [min(size, replicates - start) for start in range(0, replicates, size)]
        scopes = self._scopes()
        batches = [self._batch(scenario, n, rng, scopes if whole else None) for n in sizes]
        return pd.DataFrame({key: np.concatenate([b[key] for b in batches]) for key in batches[0]})

    def _batch(
        self, scenario: Scenario, trials: int, rng: np.random.Generator, scopes: Positions | None
    ) -> dict[str, Floats | Flags]:
        shape = trials, scenario.subjects
        profile = self.pool.take(rng.integers(len(self.pool), size=shape))
        cell = profile * self.width + self.allocate(profile, rng.random((2, *shape)))
        found: dict[str, Floats | Flags] = {}
        if scopes is not None:
            found |= self._imbalances(cell, scopes)
        if self.primary is None:
            return found
        arm = self.arm.take(cell)
        noise = rng.standard_exponential(shape) / np.log(2) if self.survival else rng.random(shape)
        found |= self._outcomes(self.primary, scenario, profile, arm, self.effect.take(cell), noise)
        if scopes is not None:
            null = self._outcomes(self.primary, scenario, profile, arm, self.null.take(cell), noise)
            found["null"] = null["significant"]
        return found

    def _outcomes(
        self,
        primary: Primary,
        scenario: Scenario,
        profile: Positions,
        arm: Positions,
        effect: Floats,
        noise: Floats,
    ) -> dict[str, Floats | Flags]:
        if not self.survival:
            return {"significant": self._test(primary, profile, arm, noise < effect, None)}
        lifetime, accrual = effect * noise, scenario.accrual_months or 0.0
        entry = np.arange(1, scenario.subjects + 1) * accrual / scenario.subjects
        if scenario.events:
            end = _time_of_event(entry + lifetime, arm, scenario.events)
        else:
            end = np.full(len(arm), accrual + (scenario.follow_up_months or 0))
        time, event, arm = _follow(entry, lifetime, end, arm)
        return {
            "significant": self._test(primary, profile, arm, event, time),
            "months": end,
            "events": np.count_nonzero(event & (arm != NEITHER), axis=1) * 1.0,
        }

    def _test(
        self,
        primary: Primary,
        profile: Positions,
        arm: Positions,
        event: Flags,
        time: Floats | None,
    ) -> Flags:
        """Run the primary test on each trial. Without a `time`, an `event` is a response."""
        level = significance_level(primary.margin)
        if not primary.margin and not primary.interaction:
            stratum = self.stratum.take(profile)
            if time is None:
                z = mantel_haenszel_z(two_by_two(event, arm, stratum))
            else:
                z = log_rank_z(time, event, arm, stratum)
            return np.abs(z) > NormalDist().inv_cdf(1 - level / 2)
        # The regressions take a second to import.
        from concord_registry.stats.arms import TwoArms, primary_test

        significant = np.zeros(len(arm), dtype=bool)
        for trial, kept in enumerate(arm != NEITHER):
            events, own = event[trial, kept] * 1.0, profile[trial, kept]
            outcome = Outcome("response", "", events)
            if time is not None:
                outcome = Outcome("survival", "", time[trial, kept], events)
            arms = TwoArms(outcome, arm[trial, kept] == TREATED, self.factors[own])
            marker = self.marker[own] if primary.interaction else None
            p = primary_test(arms, primary.margin, marker).p
            significant[trial] = p is not None and p < level
        return significant

    def _scopes(self) -> Positions:
        """Give rows of codes that divide the profiles: by group, then by group and each factor."""
        group = self.factors[:, 0]
        return np.array([_codes(zip(group, codes, strict=True)) for codes in self.factors.T])

    def _imbalances(self, cell: Positions, scopes: Positions) -> dict[str, Floats]:
        """Give the largest gap between two arms' counts, each scaled to the smallest ratio."""
        counts = np.array([np.bincount(row, minlength=self.arm.size) for row in cell])
        scale = np.nanmin(self.ratios, axis=1, keepdims=True) / self.ratios
        scaled = counts.T.reshape(*scale.shape, -1) * scale[:, :, None]
        gaps = []
        for codes in scopes:
            totals = np.zeros((codes.max() + 1, *scaled.shape[1:]))
            np.add.at(totals, codes, scaled)
            gaps.append((np.fmax.reduce(totals, 1) - np.fmin.reduce(totals, 1)).max(axis=0))
        return {"imbalance": gaps[0], "factor_imbalance": np.max(gaps[1:] or gaps, axis=0)}


def _time_of_event(dates: Floats, arm: Positions, events: int) -> Floats:
    """Give the date of each trial's last planned event, or of its last if it has too few."""
    outside = arm == NEITHER
    if not outside.any():
        dates.partition(events - 1)
        return dates[:, events - 1].copy()
    planned = np.partition(np.where(outside, np.inf, dates), events - 1)[:, events - 1]
    end: Floats = np.minimum(planned, np.where(outside, 0, dates).max(axis=1))
    return end
