# shellcheck shell=bash
# Sourced by the other scripts: what gpuherd needs, and how to get it on Debian and Ubuntu.
# shellcheck disable=SC2034  # the lists are used by the scripts that source this file

BUILD_PACKAGES=(
  g++ cmake ninja-build ccache pkg-config libboost-dev nlohmann-json3-dev libcli11-dev libfmt-dev
  libsqlite3-dev libhwloc-dev libncurses-dev ocl-icd-opencl-dev opencl-clhpp-headers pocl-opencl-icd
  libcsv-dev
)
TEST_PACKAGES=(
  libgtest-dev libgmock-dev librapidcheck-dev python3-dev python3-venv
  libopenmpi-dev openmpi-bin mpich libmpich-dev iproute2 tmux zsh chromium chromium-driver git podman runc
  openssh-client openssh-server slurmd slurmctld slurm-client munge
)

# Makes the virtual environment $1 from the requirements file $2, unless it has been made from that.
make_venv() {
  if cmp -s "$2" "$1/requirements.txt"; then return 0; fi
  "${PYTHON:-/usr/bin/python3}" -m venv "$1"
  "$1/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile --requirement "$2"
  cp "$2" "$1/requirements.txt"
}

# Unpacks Debian's promtool under $1. To install its package would start a server.
fetch_promtool() {
  if [[ -x $1/usr/bin/promtool ]] || command -v promtool >/dev/null || ! command -v apt-get >/dev/null; then return 0; fi
  mkdir -p "$1"
  (cd "$1" && apt-get download -qq prometheus && dpkg-deb --extract prometheus_*.deb . && rm prometheus_*.deb) >&2 ||
    echo "Without promtool, the test of \`gpuherd metrics\` is skipped." >&2
}

# Installs conda-forge's Apptainer under $1, since Debian 12 has none.
fetch_apptainer() {
  if [[ -x $1/bin/apptainer ]] || command -v apptainer >/dev/null; then return 0; fi
  micromamba create --quiet --yes --prefix "$1" --channel conda-forge apptainer >&2 ||
    echo "Without Apptainer, or micromamba to install it, its tests are skipped." >&2
}

install_missing() {
  if ! command -v dpkg-query >/dev/null || ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu. Please install your system's equivalents of: $*" >&2
    return 0
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]})) || return 0

  echo "Installing missing packages: ${missing[*]}" >&2
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "That needs root. Ask for: apt-get install ${missing[*]}" >&2
      return 1
    fi
    as_root=(sudo)
  fi
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}
