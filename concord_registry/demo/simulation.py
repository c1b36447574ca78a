from concord_contracts.simulation import *  # noqa: F403
