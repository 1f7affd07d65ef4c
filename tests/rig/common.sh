# shellcheck shell=bash
# Sourced by the scripts that install and start the test servers.

rig=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
tools=${TRIMTAB_TEST_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/trimtab-tools}

# once NAME COMMAND...: installs into $tools/NAME, unless that same command has done so.
once() {
  local prefix=$tools/$1
  shift
  [ "$(cat "$prefix/.installed" 2>/dev/null)" != "$*" ] || return 0
  echo "installing $prefix" >&2
  mkdir -p "$tools"
  rm -rf "$prefix"
  "$1" "$prefix" "${@:2}" >&2
  echo "$*" >"$prefix/.installed"
}

from_pypi() {
  python3 -m venv "$1"
  "$1/bin/pip" install --quiet "${@:2}"
}

from_conda_forge() {
  if command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
  else
    once rattler from_pypi py-rattler
    "$tools/rattler/bin/python" "$rig/conda_install.py" "$@"
  fi
}

from_crates_io() {
  cargo install --quiet --locked --root "$@"
}

# Unpacks packages without installing them on the machine.
from_debian() (
  mkdir -p "$1"
  cd "$1" || exit
  apt-get update -qq
  apt-get download -qq "${@:2}" 2>/dev/null
  for package in *.deb; do dpkg -x "$package" . && rm "$package"; done
)

# A browser needs its libraries and fonts, so unlike the rest it is installed on the machine.
install_browser() {
  once playwright from_pypi playwright
  command -v "${TEST_CHROMIUM:-chromium}" >/dev/null && return
  if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    echo "the page's test needs Chromium: put it on PATH, or name it in TEST_CHROMIUM" >&2
    return 1
  fi
  echo "installing Debian's chromium" >&2
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium fonts-dejavu-core >/dev/null
}

# PostgreSQL does not run as root. So for root it is installed where `nobody` can read it, and runs as that user.
install_postgres() {
  local tools=$tools
  [ "$(id -u)" != 0 ] || tools=/var/cache/trimtab-tools
  once postgres from_conda_forge postgresql=17
  # shellcheck disable=SC2034
  postgres_bin=$tools/postgres/bin
}

from_npm() {
  npm install --silent --no-audit --no-fund --prefix "$@"
}
