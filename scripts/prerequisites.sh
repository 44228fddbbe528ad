# shellcheck shell=bash
# Sourced by the other scripts. Installs what a fresh Debian or Ubuntu machine lacks.

set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
rust_version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$root/Cargo.toml")
export PATH="${CARGO_HOME:-$HOME/.cargo}/bin:$PATH"
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$root/target}

run_as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

install_packages() {
    local missing=() package
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    if [ "$(id -u)" != 0 ] && ! command -v sudo >/dev/null; then
        echo "Ask an administrator to run: apt-get install ${missing[*]}" >&2
        exit 1
    fi
    echo "Installing ${missing[*]}" >&2
    # One broken source should not stop packages that come from the others.
    run_as_root apt-get update -qq || true
    run_as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# Usage: is_at_least MINIMUM_VERSION FOUND_VERSION
is_at_least() {
    printf '%s\n' "$1" "$2" | sort --version-sort --check=quiet
}

# Debian's own Node.js and Python are too old, and only the checks need them.
require_version() {
    local name=$1 minimum=$2 found
    found=$("$3" --version 2>/dev/null | grep -Eo '[0-9][0-9.]*') || found=0
    is_at_least "$minimum" "$found" || { echo "The checks need $name $minimum or later on the PATH" >&2 && exit 1; }
}

# Only the console's checks need Node.js and Chromium.
install_browser_tools() {
    require_version Node.js 26 node
    [ -n "${CHROMIUM:-}" ] || command -v chromium chromium-browser google-chrome >/dev/null || install_packages chromium
    install_packages fonts-dejavu-core
    npm --prefix "$root/web-console" ci --silent
}

# Usage: create_python_environment DIRECTORY
# Installs DIRECTORY/requirements.txt in a virtual environment, and prints the environment's path.
create_python_environment() {
    require_version Python 3.15 python3
    local environment
    environment=$CARGO_TARGET_DIR/$(python3 --version | tr -d " ")-$1
    python3 -m venv "$environment" &&
        "$environment/bin/pip" install --quiet --disable-pip-version-check --requirement "$root/$1/requirements.txt" >&2 &&
        echo "$environment"
}

# conda-forge's build saves compiling it.
install_cargo_deny() {
    local tools=$CARGO_TARGET_DIR/cargo-deny
    export PATH="$PATH:$tools/bin"
    if command -v cargo-deny >/dev/null; then
        return
    elif command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --prefix "$tools" --channel conda-forge cargo-deny >&2
    else
        cargo install --locked --root "$tools" cargo-deny
    fi
}

# The tests verify signatures with OpenSSL 3.5 or later, which Debian lacks. conda-forge's build saves compiling it.
# The settings go into a file that .cargo/config.toml includes, so that a plain `cargo test` uses the same build.
install_openssl() {
    local prefix=$root/.cargo/openssl target
    if [ -f "$prefix/cargo.toml" ] || ! command -v micromamba >/dev/null; then return; fi
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge 'libopenssl-static>=3.5' >&2
    # aws-lc-sys also reads OPENSSL_DIR, but not this form of the name.
    target=$(rustc --print host-tuple | tr '[:lower:]-' '[:upper:]_')
    cat >"$prefix/cargo.toml" <<EOF
[env]
${target}_OPENSSL_DIR = "$prefix"
${target}_OPENSSL_NO_VENDOR = "1"
${target}_OPENSSL_STATIC = "1"
EOF
}

has_recent_rust() {
    local found
    found=$(cargo --version 2>/dev/null | cut -d ' ' -f 2) && is_at_least "$rust_version" "$found"
}

# The user's default toolchain stays as it is.
install_rust() {
    has_recent_rust && return
    if ! command -v rustup >/dev/null; then
        install_packages ca-certificates curl
        curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs |
            sh -s -- -y --no-modify-path --default-toolchain none >&2
    fi
    export RUSTUP_TOOLCHAIN=$rust_version
    has_recent_rust || rustup toolchain install "$rust_version" --profile minimal >&2
}

compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || install_packages postgresql
install_packages build-essential
install_rust
