//! One volume, in use by a sandbox and by others at the same time.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use super::hardened::granting;
use super::workloads::{python, python_on_host};
use crate::differences::has_own_kernel;
use crate::harness::{Case, Conversation, wait_until};

cases![
    writes_through_a_mapping_are_seen_by_every_reader,
    locks_hold_between_sandboxes_and_end_with_their_owner,
    sqlite_loses_no_commit_between_two_kernels,
    hosts_changes_reach_inotify_and_own_ones_come_once,
    acls_are_enforced_set_and_inherited,
];

fn start(case: &Case) -> Conversation {
    Conversation::with_python(python(case).launch())
}

fn end(all: impl IntoIterator<Item = Conversation>) {
    for each in all {
        each.process.finish().succeeds();
    }
}

fn writes_through_a_mapping_are_seen_by_every_reader(case: &Case) {
    let files = ["seek", "cp", "blocks", "range", "time"];
    let paths = files.map(|name| case.file(&format!("volume/{name}"), ""));
    for path in &paths {
        File::create(path).unwrap().set_len(1 << 20).unwrap();
    }
    let mut workload = start(case);
    // A guest keeps its pages of a file across an `open` only if that has been left alone.
    wait_until("the files are 4 s old", || {
        let modified = fs::metadata(&paths[4]).unwrap().modified().unwrap();
        modified.elapsed().is_ok_and(|age| age.as_secs() >= 4)
    });
    let maps = format!("maps = [mmap.mmap(os.open(n, os.O_RDWR), 0) for n in {files:?}]");
    workload.expect(&maps, "");
    workload.expect(
        "_ = [m.__setitem__(slice(8192, 8196), b'data') for m in maps]",
        "",
    );

    workload.expect(
        "os.lseek(os.open('seek', 0), 0, os.SEEK_DATA) <= 8192",
        "True",
    );
    workload.expect("os.system('cp cp copy')", "0");
    workload.expect("os.stat('blocks').st_blocks > 0", "True");
    let range =
        "os.copy_file_range(os.open('range', 0), os.open('part', os.O_RDWR | os.O_CREAT), 8196)";
    workload.expect(range, "8196");
    for name in ["copy", "part"] {
        let copied = fs::read(case.path(&format!("volume/{name}"))).unwrap();
        assert_eq!(&copied[8192..8196], b"data", "{name}");
    }
    workload.expect("os.utime('time', (5, 5)); maps[4].close()", "");
    assert_eq!(fs::metadata(&paths[4]).unwrap().mtime(), 5);

    let unnamed = "f = os.open('.', os.O_TMPFILE | os.O_RDWR); os.write(f, b'late'); \
        os.link(f'/proc/self/fd/{f}', 'named', src_dir_fd=f, follow_symlinks=True)";
    workload.expect(unnamed, "4");
    assert_eq!(fs::read(case.path("volume/named")).unwrap(), b"late");
    let born = fs::metadata(&paths[0]).unwrap().created().unwrap();
    let born = born
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap()
        .as_secs();
    workload.expect("os.system('stat -c %W seek')", &format!("{born}\n0"));
    let ahead = "[n for n in map(str, range(50)) \
        if open(n, 'w').close() or os.stat(n).st_mtime_ns > time.time_ns()]";
    workload.expect(ahead, "[]");
    end([workload]);
}

fn locks_hold_between_sandboxes_and_end_with_their_owner(case: &Case) {
    case.file("volume/file", "old");
    let [mut one, mut other, mut host] = [start(case), start(case), python_on_host(case)];
    for side in [&mut one, &mut other, &mut host] {
        let open = "f, d = os.open('file', os.O_RDWR), os.open('.', 0); from fcntl import *";
        side.expect(open, "");
        side.expect("os.pread(f, 3, 0)", "b'old'");
    }
    for (hold, try_it) in [
        ("flock(f, LOCK_EX)", "flock(f, LOCK_SH | LOCK_NB)"),
        ("flock(d, LOCK_SH)", "flock(d, LOCK_EX | LOCK_NB)"),
        (
            "lockf(f, LOCK_EX, 2, 10)",
            "lockf(f, LOCK_SH | LOCK_NB, 1, 11)",
        ),
    ] {
        one.expect(hold, "");
        other.expect(try_it, "EAGAIN");
        host.expect(try_it, "EAGAIN");
    }
    host.expect("lockf(f, LOCK_EX | LOCK_NB, 5, 12)", "");
    one.expect("lockf(f, LOCK_EX | LOCK_NB, 3, 10)", "EAGAIN");
    let holder =
        "struct.unpack('hhqqi', fcntl(f, F_GETLK, struct.pack('hhqqi', F_WRLCK, 0, 12, 1, 0)))[:4]";
    other.expect(holder, "(1, 0, 12, 5)");

    // A wait ends with a signal, or with the lock and all that its last holder wrote.
    let interrupted = "import signal; _ = signal.signal(signal.SIGALRM, lambda *_: 1 / 0); \
        _ = signal.setitimer(signal.ITIMER_REAL, 0.2); flock(f, LOCK_EX)";
    other.expect(interrupted, "ZeroDivisionError('division by zero')");
    other.begin("flock(f, LOCK_EX); os.pread(f, 3, 0)");
    host.begin("lockf(f, LOCK_EX, 1, 10)");
    one.expect("os.pwrite(f, b'new', 0)", "3");
    assert!(!other.has_answered() && !host.has_answered());
    one.expect("os.close(f)", "");
    assert_eq!([other.answer(), host.answer()], ["b'new'\n", ""]);

    one.begin("f = os.open('file', os.O_RDWR); lockf(f, LOCK_EX); flock(f, LOCK_EX)");
    end([host]);
    other.begin("os._exit(0)");
    assert_eq!(one.answer(), "");
    end([one, other]);
}

fn sqlite_loses_no_commit_between_two_kernels(case: &Case) {
    let mut sides = [start(case), python_on_host(case)];
    let connect = |name| format!("db = sqlite3.connect('{name}', 600, isolation_level=None)");
    let total = "db.execute('select count(*), max(n) from t').fetchone()";
    let add = "db.execute('insert into t select coalesce(max(n), 0) + 1 from t')";
    for side in &mut sides {
        side.expect(&format!("import sqlite3; {}", connect("journal")), "");
        side.expect(
            "_ = db.execute('create table if not exists t (n unique)')",
            "",
        );
    }
    for side in &mut sides {
        side.begin(&format!("_ = [{add} for _ in range(40)]"));
    }
    assert_eq!(sides.each_mut().map(Conversation::answer), ["", ""]);
    for side in &mut sides {
        side.expect(total, "(80, 80)");
        side.expect("db.execute('pragma integrity_check').fetchone()", "('ok',)");
    }

    // In WAL mode the two would have to share pages. Whoever comes second gets an error.
    for name in ["first", "second"] {
        let [first, second] = &mut sides;
        let create = "_ = db.executescript('pragma journal_mode = wal; create table t (n unique)')";
        first.expect(&format!("{}; {create}; _ = {add}", connect(name)), "");
        let connect = connect(name).replace("600", "1");
        let refusal = second.ask(&format!("{connect}; _ = {add}"));
        assert_eq!(
            refusal.is_empty(),
            !has_own_kernel(case.subject),
            "{refusal}"
        );
        first.expect(&format!("_ = {add}; db.close()"), "");
        let rows = 2 + usize::from(refusal.is_empty());
        let count = format!("db.close(); {connect}; {total}; db.close()");
        second.expect(&count, &format!("({rows}, {rows})"));
        sides.reverse();
    }
    end(sides);
}

fn hosts_changes_reach_inotify_and_own_ones_come_once(case: &Case) {
    let path = |name: &str| case.path(&format!("volume/{name}"));
    case.file("volume/folder/file", "old");
    case.file("volume/watch.py", include_str!("programs/watch.py"));
    let mut workload = start(case);
    workload.expect("exec(open('watch.py').read()); watch('folder')", "");
    workload.expect("open('folder/file').read()", "'old'");

    fs::write(path("draft"), "newer").unwrap();
    fs::rename(path("draft"), path("folder/file")).unwrap();
    workload.expect("until('moved-to file')", "moved-to file");
    workload.expect("os.stat('folder/file').st_size", "5");

    let own = "os.mkdir('folder/own'); os.rename('folder/own', 'folder/mine'); \
        _ = open('folder/file', 'a').write('!')";
    workload.expect(own, "");
    let once = "create own, moved-from own, moved-to mine, modify file, close-write file";
    workload.expect("until('close-write file')", once);
    fs::remove_dir(path("folder/mine")).unwrap();
    workload.expect("until('delete mine')", "delete mine");

    fs::write(path("folder/file"), "edited").unwrap();
    assert!(
        workload
            .ask("until('close-write file')")
            .starts_with("modify file")
    );
    workload.expect(
        "watch('folder/file'); open('folder/file').read()",
        "'edited'",
    );
    fs::remove_file(path("folder/file")).unwrap();
    assert!(
        workload
            .ask("until('delete-self')")
            .ends_with("delete-self\n")
    );
    end([workload]);
}

fn acls_are_enforced_set_and_inherited(case: &Case) {
    let mut host = python_on_host(case);
    let prepare = "os.system('echo secret >masked; chmod 600 masked; setfacl -m u:7:rw masked')";
    host.expect(prepare, "0");
    let bundle = granting(python(case), &["CAP_SETUID", "CAP_SETGID"]);
    let mut workload = Conversation::with_python(bundle.launch());
    // The mode shows the mask, rw, in the place of the owning group's rights, which are none.
    let read_as = |user| {
        let command = format!("setpriv --reuid {user} --regid 0 --clear-groups cat masked");
        format!("_ = os.system('{command} 2>/dev/null || echo refused')")
    };
    workload.expect(&read_as(8), "refused");
    workload.expect(&read_as(7), "secret");
    workload.expect("os.system('setfacl -m u:8:r masked')", "0");
    workload.expect(&read_as(8), "secret");

    let make =
        "os.system('umask 077; mkdir team; setfacl -d -m g:9:rwx team; touch team/new plain')";
    workload.expect(make, "0");
    let inherited = "user::rw-\ngroup::---\ngroup:9:rwx\nmask::rw-\nother::---\n\n600\n0";
    let show = "os.system('getfacl -cnE team/new; stat -c %a plain')";
    host.expect(show, inherited);
    workload.expect(show, inherited);
    end([host, workload]);
}
