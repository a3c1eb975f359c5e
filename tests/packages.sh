# shellcheck shell=bash
# Installing packages, for tests/tools and .ci/run.

tools=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")/.tools

die() {
  echo "$0: $*" >&2
  exit 1
}

has() { command -v "$1" >/dev/null; }

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# install_system_package DEBIAN_NAME FEDORA_NAME
install_system_package() {
  if has apt-get; then
    as_root apt-get update -q &&
      as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends "$1"
  else
    has dnf && as_root dnf install -y "$2"
  fi
}

# install_python_package NAME VERSION [DEPENDENCY==VERSION...], into .tools/NAME-VERSION.
# An interrupted install leaves no such folder.
install_python_package() {
  local target=$tools/$1-$2
  [ ! -d "$target" ] || return 0
  python3 -m pip --version >/dev/null 2>&1 || install_system_package python3-pip python3-pip ||
    die "cannot install pip; install Python 3.9 or later, with pip"
  rm -rf "$target.new"
  python3 -m pip install --quiet --disable-pip-version-check --no-deps --target "$target.new" "$1==$2" "${@:3}"
  mv "$target.new" "$target"
}
