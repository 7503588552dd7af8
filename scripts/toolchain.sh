# shellcheck shell=bash
# Sourced after lib.sh by the scripts that compile.

TRIPLE=$ARCH-unknown-linux-gnu
# shellcheck disable=SC2034
CARGO_OUTPUT=$TARGET/$TRIPLE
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

# need_toolchain: makes `cargo` a Rust that is new enough and builds for $ARCH, with the C tools that the crates need.
need_toolchain() {
    need_packages gcc libc6-dev make pkg-config libseccomp-dev
    need_rust
    [[ -z $FOREIGN ]] || need_cross_tools
}

need_cross_tools() {
    local entry variable=CARGO_TARGET_${ARCH^^}_UNKNOWN_LINUX_GNU
    need_packages "gcc-${ARCH/_/-}-linux-gnu" "libc6-dev-$DEB_ARCH-cross"
    export CARGO_BUILD_TARGET=$TRIPLE "${variable}_LINKER=$ARCH-linux-gnu-gcc"

    entry=libseccomp$FOREIGN-$(fingerprint "$CHECKOUT/scripts/unpack-cross")
    cached "$entry" "$CHECKOUT/scripts/unpack-cross" libseccomp
    export LIBSECCOMP_LIB_PATH=$CACHE/$entry/root/usr/lib/$ARCH-linux-gnu

    entry=rust$FOREIGN-$(rustc --version | fingerprint - "$CHECKOUT/scripts/unpack-cross")
    [[ ! -d $(rustc --print target-libdir --target "$TRIPLE") ]] || return 0
    [[ -d $CACHE/$entry ]] || ! timeout 120 rustup target add "$TRIPLE" &>/dev/null || return 0
    cached "$entry" "$CHECKOUT/scripts/unpack-cross" rust
    export "${variable}_RUSTFLAGS=--sysroot=$CACHE/$entry"
}

need_rust() {
    local wanted rustup_bin=${CARGO_HOME:-$HOME/.cargo}/bin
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
