# shellcheck shell=bash
# What checks assert with. Each assertion runs a command, writes it and its output to the transcript,
# and leaves $out, $err and $status. Carriage returns and trailing newlines are dropped.

fail() {
    echo "FAILED: $*" >&2
    return 1
}

# note TEXT: a measurement, shown even if the check passes.
note() { echo "$*" | tee -a /tmp/notes >&2; }

capture() {
    local file=/tmp/output.$BASHPID
    echo "\$ $*" >&2
    status=0
    "$@" >"$file.1" 2>"$file.2" || status=$?
    out=$(<"$file.1") err=$(<"$file.2")
    out=${out//$'\r'/}
    [[ -z $out ]] || echo "$out" >&2
    [[ -z $err ]] || echo "stderr: $err" >&2
}

# exits STATUS COMMAND...
exits() {
    capture "${@:2}"
    ((status == $1)) || fail "the status is $status, not $1"
}

succeeds() { exits 0 "$@"; }

# same WANTED FOUND
same() { [[ $2 == "$1" ]] || fail "wanted '$1', found '$2'"; }

# like REGEX FOUND
like() { [[ $2 =~ $1 ]] || fail "nothing matches /$1/ in '$2'"; }

# holds ARITHMETIC
holds() { (($1)) || fail "it is not true that $1"; }

# prints TEXT COMMAND...
prints() { succeeds "${@:2}" && same "$1" "$out"; }

# matches REGEX COMMAND...
matches() { succeeds "${@:2}" && like "$1" "$out"; }

# fails REGEX COMMAND...: with a message that matches.
fails() {
    capture "${@:2}"
    holds "$status != 0" && like "$1" "$out$err"
}

# eventually ASSERTION...: repeats it until it holds. The transcript gets the last try.
eventually() {
    local give_up=$((SECONDS + DEADLINE)) try=/tmp/try.$BASHPID result=0
    until "$@" 2>"$try"; do
        ((SECONDS < give_up)) || { result=1 && echo "still so after $DEADLINE seconds" >>"$try" && break; }
        # Longer pauses on a slower host, where asking takes the processor from what is awaited.
        sleep "$((DEADLINE / 200)).2"
    done
    echo "$(<"$try")" >&2
    return "$result"
}

# at_terminal PROMPT LINE COMMAND...: runs it on a terminal of 30 by 100, and types LINE once it shows PROMPT.
# shellcheck disable=SC2094 # the typist reads what script(1) records
at_terminal() {
    local prompt=$1 line=$2 screen=/tmp/screen.$BASHPID keys typist result=0
    shift 2
    : >"$screen"
    exec {keys}< <(eventually grep -qF "$prompt" "$screen" && echo "$line" && exec sleep infinity)
    typist=$!
    SHELL=/bin/bash script -qefc "stty rows 30 cols 100; exec ${*@Q}" "$screen" <&"$keys" || result=$?
    kill "$typist" 2>/dev/null || true
    exec {keys}<&-
    return "$result"
}

# has_a_terminal COMMAND...: COMMAND is a client's `run -it` or `exec -it`, up to the program's name.
# shellcheck disable=SC2016 # the container's shell expands these
has_a_terminal() {
    # Engines send the size only after the start.
    exits 5 at_terminal ready typed "$@" sh -c \
        'until [ "$(stty size 2>&1)" = "30 100" ]; do sleep 0.2; done; echo ready; read -r line; echo "$line on $(tty)"; exit 5'
    like 'typed on /dev/pts/[0-9]' "$out"
}
