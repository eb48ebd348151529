"""Installing outside the checkout, and `demo` from an empty folder."""

import os
import shutil
import subprocess
from pathlib import Path

from harness import ROOT

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()


def run(*command, cwd=ROOT, env=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout + done.stderr


def install_and_run_demo(folder, *source):
    # The checkout's build directory has the dependencies already. A setting of its own keeps this build of the
    # program apart from the checkout's, which Cargo would otherwise take for it.
    settings = [f"build.build-dir='{TARGET}'", "profile.dev.package.streamgauge.codegen-units=15"]
    flags = [part for setting in settings for part in ("--config", setting)]
    flags += ["--root", folder, "--target-dir", folder / "target"]
    earlier = set(TARGET.glob("debug/deps/streamgauge-*"))
    try:
        log = run("cargo", "install", "--locked", "--debug", "--color=never", *source, *flags, cwd=folder)
    finally:
        # The next install would take this build for its own, and compile nothing.
        for made in set(TARGET.glob("debug/deps/streamgauge-*")) - earlier:
            made.unlink()
    assert "Compiling streamgauge" in log
    shutil.rmtree(folder / "source")

    (folder / "empty").mkdir()
    listen = ["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]
    report = run(folder / "bin/streamgauge", "demo", "--seconds", "2", *listen, cwd=folder / "empty", env={})
    assert "simulated" in report.lower() and "TTFT" in report
    assert list((folder / "empty").iterdir()) == []


def test_from_the_packaged_crate(tmp_path):
    run("cargo", "package", "--locked", "--allow-dirty", "--no-verify", "--target-dir", tmp_path / "target")
    (crate,) = (tmp_path / "target/package").glob("*.crate")
    (tmp_path / "source").mkdir()
    run("tar", "--extract", "--touch", "--strip-components=1", "--file", crate, cwd=tmp_path / "source")
    install_and_run_demo(tmp_path, "--path", tmp_path / "source")


def test_from_a_git_url(tmp_path):
    # A repository of the files as they are now, since the checkout may be shallow or have changes.
    source = tmp_path / "source"
    for name in filter(None, run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")):
        if (ROOT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for command in ["init"], ["add", "."], ["commit", "--message", "Install me"]:
        run(*git, *command, cwd=source)
    install_and_run_demo(tmp_path, "--git", source.as_uri())
