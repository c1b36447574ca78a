"""Real servers on loopback, each in a temporary folder."""

import asyncio
import atexit
import os
import pwd
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path
from urllib.parse import quote

import pytest
from anyio.from_thread import start_blocking_portal

from tests.support import on_server

PASSWORD = "hunter2@the/very:s3cret"
# Each would betray the password in one of its spellings.
SECRETS = ("hunter2", "s3cret")


def free_port():
    """Give a port that no other test is given, however long its server takes to start or restart.

    On Linux a server can listen where a socket that does not listen is bound.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port = holder.getsockname()[1]
    if sys.platform == "linux":
        atexit.register(holder.close)
    else:
        holder.close()
    return port


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "Waited in vain"
        time.sleep(0.05)
    return result


@contextmanager
def running(module, *arguments, log, port=None, **options):
    """Run a Python module in a process group of its own, until the block ends."""
    with log.open("ab") as output:
        command = [sys.executable, "-m", module, *map(str, arguments)]
        process = subprocess.Popen(
            command, stdout=output, stderr=output, start_new_session=True, **options
        )

    def listening():
        assert process.poll() is None, log.read_text()
        return is_open(port)

    try:
        if port:
            wait_until(listening)
        yield process
    finally:
        kill(process)
        # Its children die a little later.
        if port:
            wait_until(lambda: not is_open(port))


def kill(process):
    if process.poll() is None:
        os.killpg(process.pid, 9)
    process.wait()


class PostgresServer:
    def __init__(self, programs, folder):
        self._programs, self.folder, self.port = programs, folder, free_port()
        self._numbers = count()
        # PostgreSQL refuses to run as root.
        nobody = pwd.getpwnam("nobody")
        self.user = {"user": nobody.pw_uid, "group": nobody.pw_gid} if os.geteuid() == 0 else {}
        self.give(folder)
        (folder / "password").write_text(PASSWORD)
        self._run("initdb", "-U", "concord", "-A", "scram-sha-256", "--pwfile", "password")

    def give(self, path):
        if self.user:
            shutil.chown(path, **self.user)

    def start(self, *settings):
        settings = (
            "listen_addresses=127.0.0.1",
            f"unix_socket_directories={self.folder}",
            *settings,
        )
        options = " ".join(f"-c {setting}" for setting in (*settings, f"port={self.port}"))
        self._run("pg_ctl", "start", "--wait", "--log", "log", "-o", options)

    def stop(self):
        """Stop as in a crash, with no checkpoint and no word to the clients."""
        if (self.folder / "data" / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--wait", "--mode", "immediate")

    def url(self, database="postgres", password=PASSWORD):
        return f"postgresql://concord:{quote(password, safe='')}@127.0.0.1:{self.port}/{database}"

    def new_database(self, options=""):
        name = f"store{next(self._numbers)}"
        on_server(self.url(), f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def _run(self, program, *arguments):
        more = ["--no-sync", "--no-locale", "-E", "UTF8"] if program == "initdb" else []
        command = [self._programs / program, "-D", "data", *arguments, *more]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, **self.user)
        assert done.returncode == 0, done.stderr


@contextmanager
def postgres_server(*settings):
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb")]
    if found[0] is None:
        pytest.skip("needs PostgreSQL's server programs: install Debian's postgresql")
    with tempfile.TemporaryDirectory() as folder:
        server = PostgresServer(Path(found[0]).resolve().parent, Path(folder))
        try:
            server.start(*settings)
            yield server
        finally:
            server.stop()


@contextmanager
def mlflow_server(folder, port, *more):
    """Serve the MLflow database that is in a folder, as docs/deployment.md does."""
    options = {
        "--backend-store-uri": f"sqlite:///{folder}/mlflow.db",
        "--artifacts-destination": folder / "artifacts",
        "--host": "127.0.0.1",
        "--port": port,
        "--workers": 1,
    }
    arguments = [word for option in options.items() for word in option] + list(more)
    env = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with running(
        "mlflow", "server", *arguments, log=folder / "log", port=port, cwd=folder, env=env
    ) as process:
        yield process


@contextmanager
def tls_proxy(certificate, ports):
    """End TLS on loopback, and pass each connection to the next of these ports that answers.

    Gives the proxy's port, and a list to which it adds the port of each connection.
    """
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate)
    turns, used = cycle(ports), []

    async def relay(reader, writer):
        with closing(writer), suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)
                await writer.drain()

    async def connect(from_client, to_client):
        with closing(to_client):
            for port in islice(turns, len(ports)):
                with suppress(ConnectionRefusedError):
                    from_replica, to_replica = await asyncio.open_connection("127.0.0.1", port)
                    used.append(port)
                    await asyncio.gather(
                        relay(from_client, to_replica), relay(from_replica, to_client)
                    )
                    return

    with start_blocking_portal() as portal:
        server = portal.call(partial(asyncio.start_server, connect, "127.0.0.1", 0, ssl=context))
        try:
            yield server.sockets[0].getsockname()[1], used
        finally:
            portal.call(server.close)
