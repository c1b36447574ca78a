"""The Python API. Each file here holds the calls of one job; the work is done below them."""

from concord_registry.registry.auditing import Auditing
from concord_registry.registry.authoring import Authoring
from concord_registry.registry.browsing import Browsing
from concord_registry.registry.extending import Extending
from concord_registry.registry.inspecting import Inspecting
from concord_registry.registry.people import People
from concord_registry.registry.reporting import Reporting
from concord_registry.registry.resampling import Resampling
from concord_registry.registry.scoring import Scoring
from concord_registry.registry.serving import Serving
from concord_registry.registry.storing import Storing
from concord_registry.registry.trials import Trials
from concord_registry.registry.validating import Validating


class Registry(
    Authoring,
    Resampling,
    Validating,
    Scoring,
    Inspecting,
    Browsing,
    Reporting,
    People,
    Trials,
    Auditing,
    Extending,
    Storing,
    Serving,
):
    """A store, as one person uses it. Every command is one call here.

    `store` defaults to CONCORD_STORE, then ./registry_store. `key` defaults to CONCORD_KEY, then
    the user's own. A `ref` is NAME or NAME:VERSION.
    """
