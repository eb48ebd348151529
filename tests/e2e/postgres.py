"""A PostgreSQL server of our own on loopback, with passwords and TLS, a standby for it, and PgBouncer."""

import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import pytest

from harness import Process, free_port

PASSWORD = "marker-4f1c-password"


def program(name: str) -> str:
    """Debian keeps the server's programs off the PATH."""
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda folder: float(folder.parent.name))
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders[::-1]), os.environ["PATH"]]))
    assert found, f"{name} is not installed; run .ci/install"
    return found


class Postgres:
    """It runs inside a `with` block. Its certificate is for `localhost`, and `ca_file` signed it."""

    def __init__(self) -> None:
        # Each database is thousands of small files, which are much quicker to make and remove in memory.
        in_memory = os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free > 2 << 30
        self.scratch = tempfile.TemporaryDirectory(dir="/dev/shm" if in_memory else None)
        self.folder, self.port, self.databases = Path(self.scratch.name), free_port(), 0
        self.ca_file = self.folder / "ca.crt"
        # The server refuses to run as root.
        self.user = "postgres" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(self.folder, self.user)

    def __enter__(self) -> Self:
        (self.folder / "password").write_text(PASSWORD)
        self.run(
            program("initdb"), "data", "--username=gauge", "--pwfile=password", "--auth=scram-sha-256", "--no-sync"
        )
        self.certify("ca", "-subj", "/CN=test authority")
        signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
        self.certify("data/server", "-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost", *signed)
        settings = f"listen_addresses = '127.0.0.1'\nport = {self.port}\nunix_socket_directories = ''\nssl = on\n"
        # No test cuts the power, and a sync of every file makes starting slow.
        settings += "fsync = off\n"
        (self.folder / "data/postgresql.auto.conf").write_text(settings)
        rules = self.folder / "data/pg_hba.conf"
        rules.write_text("host all quick 127.0.0.1/32 md5\n" + rules.read_text())
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        if (self.folder / "data/postmaster.pid").exists():
            self.stop()
        self.scratch.cleanup()

    def run(self, *command: str) -> str:
        environment = {"PATH": os.environ["PATH"], "LC_ALL": "C.UTF-8"}
        done = subprocess.run(command, cwd=self.folder, user=self.user, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def certify(self, name: str, *options: str) -> None:
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", f"{name}.key"]
        self.run("openssl", "req", "-x509", "-days", "2", *key, "-out", f"{name}.crt", *options)

    def start(self) -> None:
        self.run(program("pg_ctl"), "start", "--pgdata=data", "--log=log", "--wait")

    def stop(self) -> None:
        """As in a crash: connections break, and nothing more is written."""
        self.run(program("pg_ctl"), "stop", "--pgdata=data", "--mode=immediate", "--wait")

    def restart(self, **settings: object) -> None:
        with (self.folder / "data/postgresql.auto.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())
        self.run(program("pg_ctl"), "restart", "--pgdata=data", "--log=log", "--wait")

    def url(self, database: str = "postgres") -> str:
        return f"postgres://gauge:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def sql(self, url: str, statement: str) -> str:
        return self.run(
            program("psql"), url, "--no-psqlrc", "--tuples-only", "--no-align", "--command", statement
        ).strip()

    def quick_url(self, url: str) -> str:
        """For hundreds of connections: SCRAM and TLS are slow in a debug build."""
        role = f"CREATE ROLE quick LOGIN SUPERUSER PASSWORD '{PASSWORD}'"
        self.sql(url, f"SET password_encryption = md5; {role}")
        return url.replace("//gauge:", "//quick:") + "?sslmode=disable"

    def new_database(self) -> str:
        """The URL of an empty one."""
        self.databases += 1
        self.sql(self.url(), f"CREATE DATABASE ledger{self.databases}")
        return self.url(f"ledger{self.databases}")


class Standby(Postgres):
    """A copy of `primary` that follows it until it is promoted."""

    def __init__(self, primary: Postgres) -> None:
        super().__init__()
        self.primary = primary

    def __enter__(self) -> Self:
        options = ["--pgdata=data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        self.run(program("pg_basebackup"), "--dbname", self.primary.url() + "?sslmode=disable", *options)
        with (self.folder / "data/postgresql.auto.conf").open("a") as file:
            file.write(f"port = {self.port}\n")
        self.start()
        return self

    def promote(self) -> None:
        self.run(program("pg_ctl"), "promote", "--pgdata=data", "--wait")


@contextmanager
def pgbouncer(postgres: Postgres, url: str, **settings: object) -> Iterator[str]:
    """Runs PgBouncer in transaction mode, and gives the URL that reaches the database of `url` through it."""
    port = free_port()
    settings = {
        "listen_addr": "127.0.0.1",
        "listen_port": port,
        "unix_socket_dir": "",
        "pool_mode": "transaction",
        "auth_type": "md5",
        "auth_file": "pgbouncer.users",
    } | settings
    lines = ["[databases]", f"* = host=127.0.0.1 port={postgres.port}", "[pgbouncer]"]
    lines += [f"{name} = {value}" for name, value in settings.items()]
    (postgres.folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n")
    (postgres.folder / "pgbouncer.users").write_text(f'"gauge" "{PASSWORD}"\n')

    def is_listening() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with Process([program("pgbouncer"), "pgbouncer.ini"], cwd=postgres.folder, user=postgres.user) as process:
        process.wait_until(is_listening, 20, "PgBouncer to listen")
        yield url.replace(f":{postgres.port}/", f":{port}/")


@pytest.fixture(scope="module", name="postgres")
def postgres_fixture() -> Iterator[Postgres]:
    with Postgres() as server:
        yield server
