"""We connect to PostgreSQL where `psql` does, and refuse where it refuses."""

import shutil
import subprocess

import pytest

from harness import binary
from postgres import PASSWORD, Postgres, program

# Each role can log in in only one way, so a login shows how the client connected.
RULES = """
hostssl   all encrypted 127.0.0.1/32 trust
hostnossl all clear     127.0.0.1/32 trust
hostssl   all certified 127.0.0.1/32 cert
host      all quick     127.0.0.1/32 md5
host      all gauge     127.0.0.1/32 scram-sha-256
local     all clear                  trust
"""

# The commands of "Creating Certificates" in PostgreSQL's manual, with EC keys where RSA is not the point: it is slow.
MANUAL = """
openssl req -new -x509 -days 365 -nodes -text -out self.crt -keyout self.key -subj /CN=localhost
request() {
  openssl req -new -nodes -text -out $1.csr -keyout $1.key -subj /CN=$2 -newkey ec -pkeyopt ec_paramgen_curve:P-256
}
sign() { openssl x509 -req -in $1.csr -text -days 365 -CA $2.crt -CAkey $2.key -CAcreateserial -out $1.crt $3; }
authority="-extfile /etc/ssl/openssl.cnf -extensions v3_ca"
for root in root namesake; do
  request $root root.test
  openssl x509 -req -in $root.csr -text -days 3650 $authority -signkey $root.key -out $root.crt
done
openssl req -new -nodes -text -out signed.csr -keyout signed.key -subj /CN=localhost; sign signed root
request intermediate intermediate.test; sign intermediate root "$authority"
request chained localhost; sign chained intermediate; cat intermediate.crt >> chained.crt
request client certified; sign client root

# These are not from the manual.
request expired localhost; sign expired root "-days -1"
request by_client localhost; sign by_client client; cat client.crt >> by_client.crt
request authority localhost; sign authority root "$authority"
chmod og-rwx *.key
"""


@pytest.fixture(scope="module")
def server():
    with Postgres() as server:
        server.run("sh", "-ec", MANUAL)
        roles = "".join(f"CREATE ROLE {role} LOGIN;" for role in ["encrypted", "clear", "certified"])
        server.sql(server.url(), roles)
        server.quick_url(server.url())
        (server.folder / "data/pg_hba.conf").write_text(RULES)
        yield server


def present(server, name, **settings):
    files = {"ssl_cert_file": f"../{name}.crt", "ssl_key_file": f"../{name}.key", "ssl_ca_file": "../root.crt"}
    defaults = {"ssl": "on", "ssl_max_protocol_version": "", "unix_socket_directories": server.folder}
    server.restart(**files | defaults | settings)


class Clients:
    """Runs `psql` and streamgauge with the same URL, variables and home directory."""

    def __init__(self, server, home):
        self.server, self.home = server, home

    def url(self, query="", user="encrypted", host="localhost"):
        return f"postgres://{user}@{host}:{self.server.port}/postgres?{query}"

    def run(self, url, variables):
        """Gives whether `psql` connected, and our error, which is None if we connected."""
        options = {"cwd": self.server.folder, "capture_output": True, "text": True, "timeout": 30}
        options["env"] = {"HOME": str(self.home)} | variables
        theirs = subprocess.run([program("psql"), url, "--no-password", "--command", "SELECT"], **options)
        ours = subprocess.run([binary(), "report", "--ledger", url], **options)
        assert ours.returncode == 1
        assert PASSWORD not in ours.stderr
        return theirs.returncode == 0, None if "holds no ledger" in ours.stderr else ours.stderr

    def connect(self, url, **variables):
        assert self.run(url, variables) == (True, None)

    def refuse(self, cause, url, **variables):
        psql_connected, error = self.run(url, variables)
        assert not psql_connected
        assert cause in (error or "we connected")


@pytest.fixture
def both(server, tmp_path):
    return Clients(server, tmp_path)


def test_no_demand_for_tls_is_answered_in_clear_text(server, both):
    present(server, "signed", ssl="off")
    url = both.url(user="clear")
    both.connect(url)
    for mode in "require", "verify-full":
        both.refuse("does not support TLS", url, PGSSLMODE=mode)
    both.refuse("does not support TLS", url, PGREQUIRESSL="1")
    both.refuse("channel binding", url, PGCHANNELBINDING="require")
    both.refuse("PGGSSENCMODE", url, PGGSSENCMODE="require")
    both.refuse("PGSSLMODE is not one of", url, PGSSLMODE="required")
    (both.home / ".pg_service.conf").write_text("[ledger]\nsslmode=require\n")
    both.refuse("does not support TLS", url, PGSERVICE="ledger", PGSSLMODE="disable")
    both.connect(url + "sslmode=disable", PGSERVICE="ledger", PGSSLMODE="require")


def test_variables_and_files_supply_what_the_url_leaves_out(server, both):
    present(server, "signed")
    where = {"PGHOST": "localhost", "PGPORT": str(server.port), "PGDATABASE": "postgres"}
    both.connect("postgres://", **where, PGUSER="gauge", PGPASSWORD=PASSWORD, PGCHANNELBINDING="require")
    both.connect(both.url(), PGHOST="/nonexistent", PGDATABASE="missing", PGUSER="clear")
    both.connect("postgres://clear@", **where | {"PGHOST": str(server.folder)}, PGSSLMODE="require")
    both.connect(both.url(user="clear"), PGSSLMODE="disable")
    both.connect(both.url("sslmode=require"), PGSSLMODE="disable")
    both.connect(both.url(), PGHOSTADDR="127.0.0.1", PGSSLMODE="verify-full", PGSSLROOTCERT="root.crt")

    passwords = both.home / ".pgpass"
    passwords.write_text(f"*:*:other:quick:wrong\nlocalhost:{server.port}:*:quick:{PASSWORD}\n")
    passwords.chmod(0o644)
    both.refuse("mode 600", both.url(user="quick"))
    passwords.chmod(0o600)
    both.connect(both.url(user="quick"))
    both.refuse("authentication failed", both.url(user="quick"), PGPASSWORD="wrong")

    both.refuse("client certificate", both.url(user="certified"))
    both.connect(both.url(user="certified"), PGSSLCERT="client.crt", PGSSLKEY="client.key")
    files = both.home / ".postgresql"
    files.mkdir()
    for suffix in "crt", "key":
        shutil.copy(server.folder / f"client.{suffix}", files / f"postgresql.{suffix}")
    both.connect(both.url(user="certified"))

    shutil.copy(server.folder / "self.crt", files / "root.crt")
    both.refuse("no trusted root", both.url("sslmode=require"))
    both.connect(both.url("sslmode=require"), PGSSLROOTCERT="root.crt")


@pytest.mark.parametrize(
    ("name", "root", "version"), [("self", "self", "1.3"), ("signed", "root", "1.3"), ("chained", "root", "1.2")]
)
def test_the_certificates_of_the_manual_are_taken(server, both, name, root, version):
    present(server, name, ssl_max_protocol_version=f"TLSv{version}")
    trust = {"PGSSLROOTCERT": f"{root}.crt"}
    both.connect(both.url())
    both.connect(both.url("sslmode=verify-full"), **trust)
    both.connect(both.url("sslmode=verify-ca", host="127.0.0.1"), **trust)
    both.refuse('for ["localhost"] and not for "127.0.0.1"', both.url("sslmode=verify-full", host="127.0.0.1"), **trust)
    both.refuse("sslrootcert", both.url("sslmode=verify-full"))
    # This root has the name of the right one, and another key.
    both.refuse("sslrootcert", both.url("sslmode=verify-ca"), PGSSLROOTCERT="namesake.crt")
    if version == "1.2":
        both.refuse("ProtocolVersion", both.url("sslmode=require"), PGSSLMINPROTOCOLVERSION="TLSv1.3")


@pytest.mark.parametrize(("name", "cause"), [("expired", "has expired"), ("by_client", "-extensions v3_ca")])
def test_a_bad_certificate_of_the_same_kind_is_refused(server, both, name, cause):
    present(server, name)
    both.connect(both.url("sslmode=require"))
    both.refuse(cause, both.url("sslmode=verify-ca&sslrootcert=root.crt"))


def test_a_certificate_that_only_psql_takes_is_explained(server, both):
    present(server, "authority")
    psql_connected, error = both.run(both.url("sslmode=verify-full&sslrootcert=root.crt"), {})
    assert psql_connected
    assert "issue one with basicConstraints=CA:FALSE" in error
