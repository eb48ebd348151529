# shellcheck shell=bash
# Sourced by the scripts that install or use the test tools. All of these live under one folder of the user's cache.
export STREAMGAUGE_TEST_CACHE=${STREAMGAUGE_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/streamgauge}
export PATH=$STREAMGAUGE_TEST_CACHE/venv/bin:$PATH:/usr/sbin:$STREAMGAUGE_TEST_CACHE/conda/bin
export HF_HUB_DISABLE_TELEMETRY=1 DO_NOT_TRACK=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONDONTWRITEBYTECODE=1
