# shellcheck shell=bash
# Sourced after lib.sh by the scripts that compile.

# shellcheck disable=SC2034
CARGO_OUTPUT=$TARGET/x86_64-unknown-linux-gnu
# Always built together, since another selection would give the libraries other features.
# shellcheck disable=SC2034
SHIPPED=(-p runtier -p runtier-agent -p runtier-jail -p runtier-shim)

has_rust() {
    local have
    have=$(cargo --version 2>/dev/null | cut -d' ' -f2) && printf '%s\n' "$1" "$have" | sort -CV
}

install_rustup() {
    say "Installing rustup in ${CARGO_HOME:-$HOME/.cargo}; your shell's profile is left as it is"
    need_packages ca-certificates curl
    curl --proto '=https' --tlsv1.2 -fsS https://sh.rustup.rs |
        sh -s -- -y --no-modify-path --default-toolchain none
}

# need_toolchain: makes `cargo` a Rust that is new enough, with the C tools that the crates need.
need_toolchain() {
    local wanted rustup_bin=${CARGO_HOME:-$HOME/.cargo}/bin
    need_packages gcc libc6-dev make pkg-config libseccomp-dev
    wanted=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$CHECKOUT/Cargo.toml")
    has_rust "$wanted" && return
    PATH=$rustup_bin:$PATH
    has_rust "$wanted" && return

    # Chosen through the environment, so that the user's default toolchain stays.
    export RUSTUP_TOOLCHAIN=$wanted
    command -v rustup >/dev/null || install_rustup
    if ! rustup run "$wanted" cargo --version &>/dev/null; then
        say "Installing Rust $wanted with rustup"
        rustup toolchain install "$wanted" --profile minimal --component clippy,rustfmt --no-self-update
    fi
    PATH=$(dirname "$(rustup which cargo)"):$PATH
}
