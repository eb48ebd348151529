"""An nginx on loopback, with its defaults."""

import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .tools import Process, free_port

CONFIG = """daemon off; pid {folder}/pid; error_log stderr;
events {{}}
http {{
  access_log off;
  client_body_temp_path {folder}/body; proxy_temp_path {folder}/proxy; fastcgi_temp_path {folder}/fastcgi;
  uwsgi_temp_path {folder}/uwsgi; scgi_temp_path {folder}/scgi;
  server {{ listen 127.0.0.1:{port}; {locations} }}
}}
"""


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def nginx(locations: str) -> Iterator[int]:
    """Gives its port."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        # Started by root, nginx buffers large pages here as another user.
        Path(folder).chmod(0o755)
        Path(folder, "nginx.conf").write_text(CONFIG.format(folder=folder, port=port, locations=locations))
        with Process(["nginx", "-c", f"{folder}/nginx.conf"]) as process:
            process.wait_until(lambda: is_listening(port), 20, "nginx to listen")
            yield port
