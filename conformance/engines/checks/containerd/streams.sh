# shellcheck shell=bash
# shellcheck disable=SC2154,SC2016 # the harness sets these, and the container's shell expands its own
# Input, output, terminals and logs.

# ctr forgets an end of input that comes before the task exists, so this one waits for the answer.
# converse COMMAND...
converse() {
    local heard=/tmp/heard.$BASHPID
    : >"$heard"
    # shellcheck disable=SC2094 # the speaker reads what tee records
    "$@" < <(echo question && eventually grep -q question "$heard" 2>/dev/null) | tee "$heard"
}

CONVERSATION='cat; echo trouble >/dev/stderr; exit 7'

run_carries_streams_and_status() {
    exits 7 converse "${run[@]}" --rm "$IMAGE" streams sh -c "$CONVERSATION"
    same question "$out"
    same trouble "$err"
}

exec_carries_streams_and_status() {
    need_worker
    is_in "$tier" ctr tasks exec --exec-id tier worker
    exits 7 converse inside worker "$CONVERSATION"
    same question "$out"
    same trouble "$err"
    # It keeps the output open, and must not keep the client waiting.
    prints gone inside worker 'sleep 99999 & echo gone'
}

run_has_a_terminal() { has_a_terminal "${run[@]}" --rm --tty "$IMAGE" terminal; }

exec_has_a_terminal() {
    need_worker
    has_a_terminal ctr tasks exec --exec-id terminal --tty worker
}

# count_after_the_exit NAME SCRIPT: the bytes of its output, none of which is read before it has exited.
count_after_the_exit() { inside "$@" | { eventually matches exit events_of "$1" && wc -c; }; }

# With an exec, because `ctr run` itself drops what it has not read by the exit.
slow_reader_gets_all_output() {
    # More than the client's own pipe and buffer hold, and less than those before them do.
    local name=slow-$tier bytes=150000
    start "$name" 'sleep 99999'
    prints "$bytes" count_after_the_exit "$name" "head -c $bytes /dev/zero"
    remove "$name"
}

file_takes_the_log() {
    local log=/tmp/$tier/logs/out
    succeeds "${run[@]}" --rm --log-uri "file://$log" "$IMAGE" file sh -c 'echo one; echo two >&2'
    prints $'one\ntwo' sort "$log"
}

program_takes_the_log() {
    local log=/tmp/$tier-program
    cat >/tmp/logger <<-'END'
		#!/bin/sh
		trap '' TERM
		echo "$CONTAINER_NAMESPACE/$CONTAINER_ID $1" >"$2.who"
		exec 5>&-
		/bin/cat <&3 >"$2.out" &
		/bin/cat <&4 >"$2.err"
		wait
	END
    chmod +x /tmp/logger
    succeeds "${run[@]}" --rm --log-uri "binary:///tmp/logger?to=$log" "$IMAGE" program sh -c 'echo one; echo two >&2'
    prints $'default/program to\none\ntwo' cat "$log".{who,out,err}
}
