# shellcheck shell=bash
# Sourced by the scripts that install or use the test tools. All of these live under one folder of the user's cache.
export STREAMGAUGE_TEST_CACHE=${STREAMGAUGE_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/streamgauge}
export PATH=$STREAMGAUGE_TEST_CACHE/venv/bin:$PATH:/usr/sbin:$STREAMGAUGE_TEST_CACHE/conda/bin
export HF_HUB_DISABLE_TELEMETRY=1 DO_NOT_TRACK=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONDONTWRITEBYTECODE=1

# run_benchmark REQUIREMENT SCRIPT [ARGUMENT]...
# Runs a Python script that uses the harness, and a package that CI does not need, against an optimised build.
run_benchmark() {
  local root venv=$STREAMGAUGE_TEST_CACHE/bench
  root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
  "$root/tests/e2e/install"
  [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet "$1"
  if [[ -z ${STREAMGAUGE_BIN:-} ]]; then
    cargo build --release --locked --manifest-path "$root/Cargo.toml"
    export STREAMGAUGE_BIN=${CARGO_TARGET_DIR:-$root/target}/release/streamgauge
  fi
  PYTHONPATH=$root/tests/e2e PATH=$venv/bin:$PATH python "${@:2}"
}
