"""The command line: a thin shell over Registry. Heavy imports wait until a command runs."""

import os
import sys

from concord_contracts.errors import ConcordError, IntegrityError


def main(arguments: list[str] | None = None) -> None:
    """Run one command. Exits with 2 if it is refused, and with 3 on an integrity failure."""
    from concord_registry.cli.app import build
    from concord_registry.cli.streams import logging_to_stderr, print_to_stderr, reserve_stdout, say

    try:
        if arguments is None:
            reserve_stdout()
        with logging_to_stderr():
            with print_to_stderr():
                app = build()
            app(arguments, prog_name="concord")
    except ConcordError as error:
        if os.environ.get("CONCORD_DEBUG"):
            raise
        failed = isinstance(error, IntegrityError)
        say(f"{'Integrity failure' if failed else 'Refused'}: {error.cause}\n{error.remedy}")
        sys.exit(3 if failed else 2)
