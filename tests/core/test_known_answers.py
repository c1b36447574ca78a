"""An upgrade that would move only some patients' scores must stop scoring too."""

import numpy as np
import pytest

from concord_contracts.errors import IntegrityError
from concord_coxen.methods import CoxenPcr
from concord_registry.plugins import Plugins
from concord_registry.signatures.verification import Scorer, seal

SCORE = CoxenPcr().score


@pytest.mark.parametrize(
    "upgrade",
    [
        lambda state, x, seen: SCORE(state, x.clip(max=3)),
        lambda state, x, seen: SCORE(state, x.clip(min=-6)),
        lambda state, x, seen: SCORE(state, x).clip(max=seen[-1]),
        lambda state, x, seen: SCORE(state, x).clip(min=seen[0]),
    ],
)
def test_new_clipping_is_seen(scorer, monkeypatch, upgrade):
    seen = scorer.signature.reference.scores
    monkeypatch.setattr(CoxenPcr, "score", lambda _, state, x: upgrade(state, x, seen))
    with pytest.raises(IntegrityError, match="known answers"):
        Scorer(scorer.content, scorer.digest, Plugins())


def test_a_method_may_have_no_score_for_an_extreme_input(scorer, monkeypatch):
    def guarded(_, state, x):
        return np.where(np.abs(x).max(axis=1) > 8, np.inf, SCORE(state, x))

    with monkeypatch.context() as patch:
        patch.setattr(CoxenPcr, "score", guarded)
        sealed = seal(scorer.signature, Plugins())
    assert None in sealed.signature.known_answers
    with pytest.raises(IntegrityError, match="known answers"):
        Scorer(sealed.content, sealed.digest, Plugins())
