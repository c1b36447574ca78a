"""The command line: a thin shell over Registry. Heavy imports wait until a command runs."""

import os
import sys

from concord_contracts.errors import ConcordError, IntegrityError


def main(arguments: list[str] | None = None) -> None:
    from concord_registry.cli.app import build
    from concord_registry.cli.messages import complain, talking
    from concord_registry.cli.streams import printing_aside, reserve_stdout

    try:
        if arguments is None:
            reserve_stdout()
        with talking():
            with printing_aside():
                app = build()
            app(arguments, prog_name="concord")
    except ConcordError as error:
        if os.environ.get("CONCORD_DEBUG"):
            raise
        failed = isinstance(error, IntegrityError)
        complain("Integrity failure" if failed else "Refused", error)
        sys.exit(3 if failed else 2)
