"""The `serve` command."""

from pathlib import Path
from typing import Annotated

import typer

from concord_registry.cli.messages import say
from concord_registry.cli.options import registry
from concord_registry.service.settings import MEGABYTE, Settings

app = typer.Typer()


@app.command()
def serve(
    context: typer.Context,
    host: Annotated[
        str, typer.Option(help="Any but loopback needs TLS, or --behind-proxy.")
    ] = Settings.host,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="0 takes a free one.")
    ] = Settings.port,
    tls_cert: Annotated[Path | None, typer.Option(help="A PEM certificate chain.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its PEM private key.")] = None,
    behind_proxy: Annotated[
        bool, typer.Option("--behind-proxy", help="State that a proxy in front provides TLS.")
    ] = False,
    max_body: Annotated[
        int, typer.Option(min=1, metavar="MB", help="The largest request.")
    ] = Settings.max_body // MEGABYTE,
    max_samples: Annotated[
        int, typer.Option(min=1, help="The most samples in a request.")
    ] = Settings.max_samples,
    max_queue: Annotated[
        int, typer.Option(min=1, help="The most requests in hand at once.")
    ] = Settings.max_queue,
) -> None:
    """Serve the API and the web console."""
    from concord_registry.service.server import run

    limits = max_body * MEGABYTE, max_samples, max_queue
    run(registry(context), Settings(host, port, tls_cert, tls_key, behind_proxy, *limits), say)
