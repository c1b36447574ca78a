"""A sound method, and one that breaks the contract in each way."""

from dataclasses import replace

import numpy as np

from concord_contracts.method import Fit, Meaning, Spec
from concord_stats.linear import Linear, linear_state
from concord_stats.markers import correlation


class Sound(Linear):
    spec = Spec("trial", "A test", Meaning(text="a sum", higher="better"), training=("activity",))

    def fit(self, cohorts, params, seed):
        training = cohorts.training[0].select(cohorts.shared())
        weights = correlation(training.x, training.y.values) ** 3
        features = list(training.features)
        return Fit(linear_state(weights, 0), features, dict(zip(features, weights, strict=True)))


class CentresTheBatch(Sound):
    def score(self, state, x):
        return super().score(state, x - x.mean(axis=0))


class UsesBlas(Sound):
    def score(self, state, x):
        return x @ np.array(state["weights"])


class Unseeded(Sound):
    def fit(self, cohorts, params, seed):
        fit = super().fit(cohorts, params, seed)
        return replace(fit, state=fit.state | {"intercept": np.random.default_rng().random()})


class Jitters(Sound):
    def score(self, state, x):
        return super().score(state, x) + np.random.default_rng().normal(0, 1e-12, len(x))


class GivesNan(Sound):
    def score(self, state, x):
        return np.sqrt(super().score(state, x))


class WrongLength(Sound):
    def score(self, state, x):
        return super().score(state, x)[1:]


class KeepsAnArray(Sound):
    def fit(self, cohorts, params, seed):
        fit = super().fit(cohorts, params, seed)
        return replace(fit, state=fit.state | {"weights": np.array(fit.state["weights"])})


class KeepsItsModelOnSelf(Sound):
    def fit(self, cohorts, params, seed):
        self.model = super().fit(cohorts, params, seed)
        return replace(self.model, state={})

    def score(self, state, x):
        return super().score(self.model.state, x)


class KeepsItsModelOnItsClass(KeepsItsModelOnSelf):
    def fit(self, cohorts, params, seed):
        fit = super().fit(cohorts, params, seed)
        type(self).model = self.model
        return fit


class ChangesItsInput(Sound):
    def score(self, state, x):
        x *= 2
        return super().score(state, x)


class ChangesItsCohorts(Sound):
    spec = replace(Sound.spec, input="raw")

    def fit(self, cohorts, params, seed):
        cohorts.reference.x[:] -= cohorts.reference.x.mean(axis=0)
        return super().fit(cohorts, params, seed)


class Reversed(Sound):
    def score(self, state, x):
        return -super().score(state, x)


class NotAProbability(Sound):
    spec = replace(
        Sound.spec, meaning=Meaning(text="a chance", higher="better", unit="probability")
    )


class SortsItsFeatures(Sound):
    def fit(self, cohorts, params, seed):
        fit = super().fit(cohorts, params, seed)
        return replace(fit, features=sorted(fit.features))


class LearnsNothing(Sound):
    def fit(self, cohorts, params, seed):
        feature = cohorts.shared()[
            np.argmin(np.abs(super().fit(cohorts, params, seed).state["weights"]))
        ]
        return Fit(linear_state(np.ones(1), 0), [feature], {feature: 1})


class AdaptsBadly(Sound):
    def adapt(self, state, reference, kept):
        return state


class IgnoresWhatIsShared(Sound):
    def fit(self, cohorts, params, seed):
        return super().fit(replace(cohorts, reference=cohorts.training[0]), params, seed)


class ReversedOnSurvival(Sound):
    spec = replace(Sound.spec, training=("activity", "survival"))

    def fit(self, cohorts, params, seed):
        fit = super().fit(cohorts, params, seed)
        sign = -1 if cohorts.training[0].y.kind == "survival" else 1
        return replace(fit, state=linear_state(sign * np.array(fit.state["weights"]), 0))


class Exits(Sound):
    def fit(self, cohorts, params, seed):
        raise SystemExit(0)


class Crashes(Sound):
    def fit(self, cohorts, params, seed):
        return 1 / 0
