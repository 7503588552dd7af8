# shellcheck shell=bash
# shellcheck disable=SC2154 # the harness sets these
# Volumes, and the engine's own view of a container's files.

volumes_are_shared() {
    need_web
    echo first >"$VOLUME/shared/note"
    prints $'first\nsingle' inside web \
        'cat /shared/note /etc/single; echo reply >/shared/reply; chown 12:34 /shared/reply; echo more >>/etc/single'
    prints $'reply\nsingle\nmore' cat "$VOLUME/shared/reply" "$VOLUME/file"
    prints 12:34 stat -c %u:%g "$VOLUME/shared/reply"
    echo 'second, longer' >"$VOLUME/shared/note"
    prints 'second, longer' inside web 'cat /shared/note'
    fails 'Read-only file system' inside web 'touch /fixed/new'
}

copy_goes_both_ways() {
    local text
    need_web
    # The second copy replaces a file that the container has read.
    for text in first 'second, longer'; do
        echo "$text" >/tmp/sent
        succeeds "$client" cp /tmp/sent web:/home/sent
        prints "$text" inside web 'cat /home/sent; tr a-z A-Z </home/sent >/home/answer'
    done
    succeeds "$client" cp web:/home/answer /tmp/answer
    prints 'SECOND, LONGER' cat /tmp/answer
    succeeds "$client" cp /tmp/sent web:/shared/sent
    prints 'second, longer' cat "$VOLUME/shared/sent"
}

diff_and_commit_see_writes() {
    need_web
    succeeds inside web "echo $tier >/added; rm /bin/yes; echo staff:x:50: >>/etc/group"
    matches 'A /added' "$client" diff web
    like 'D /bin/yes' "$out"
    like 'C /etc/group' "$out"
    succeeds "$client" commit web localhost/committed:1
    prints "$tier"$'\nstaff:x:50:' "${run[@]}" --rm localhost/committed:1 \
        sh -ec 'cat /added; tail -n 1 /etc/group; test ! -e /bin/yes'
}
