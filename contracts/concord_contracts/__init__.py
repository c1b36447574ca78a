"""What the host and its plugins agree on.

Every command imports this module, so it exports only the hook marker. The rest is in
`method`, `cohort`, `diagnostics`, `commands`, `errors`, `progress` and `schemas`.
"""

from concord_contracts.hooks import hookimpl

__all__ = ["hookimpl"]
