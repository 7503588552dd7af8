//! Linux as the client, across a checkpoint.

use crate::tests::kernel::run;

#[test]
fn a_shell_carries_on_with_its_files_directory_and_programs() {
    let script = r#"
        top=$PWD; mkdir -p guest/work/deep; cd guest/work/deep
        printf 'one\ntwo\n' > input; ln input link; cp /bin/cat ../cat; mkfifo pipe
        exec 3< input 4>> log 5<> scratch 6< scratch 7<> pipe
        read line <&3; echo before >&4; echo kept >&5; mv log rotated; rm scratch pipe
        numbers=$(stat -c %i . input link rotated)
        checkpoint; checkpoint
        cat <&3; echo after >&4; cat $top/share/work/deep/rotated
        echo shared >&5; ../cat <&6; stat --cached=never -Lc '%F %h' /dev/fd/6 /dev/fd/7
        test "$numbers" = "$(stat --cached=never -c %i . input link rotated)"
        ls; mv ../deep ../moved; basename "$(pwd -P)"
    "#;
    let expected = "two\nbefore\nafter\nkept\nshared\nregular file 0\nfifo 0\n\
        input\nlink\nrotated\nmoved\n";
    assert_eq!(run(script), expected);
}

#[test]
fn a_removed_program_runs_on_and_a_removed_directory_can_be_left() {
    let script = "
        mkdir guest/gone; cd guest/gone; cp /bin/sh ../sh; echo here > ../marker
        ../sh -euc 'rm ../sh; rmdir ../gone; echo checkpoint; read _
            cmp /proc/$$/exe /bin/sh; stat --cached=never -c %F .; ls; cat ../marker'
    ";
    assert_eq!(run(script), "directory\nhere\n");
}

#[test]
fn mounts_on_the_share_stay_when_their_names_are_looked_up_again() {
    let script = "
        mkdir -p guest/root/proc; mount -t tmpfs none guest/root/proc; echo kept > guest/root/proc/x
        checkpoint
        ls -l guest guest/root > /dev/null; cat guest/root/proc/x
    ";
    assert_eq!(run(script), "kept\n");
}

#[test]
fn a_copy_that_differs_only_in_its_bytes_is_read_afresh() {
    let script = "
        echo old > share/file; ln -s file share/link; cat guest/link
        checkpoint
        touch -r share/file stamp; echo new > share/file; touch -r stamp share/file
        cat guest/file
        echo other > share/else; ln -sf else share/link; ls -l guest > /dev/null; cat guest/link
    ";
    assert_eq!(run(script), "old\nnew\nother\n");
}
