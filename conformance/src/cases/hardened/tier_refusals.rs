//! A higher tier never grants more of the host, so these refusals hold in `hardened` and in `vm`.

use super::{assert_refusal, run_with, settings, without_namespace};
use crate::harness::Case;

cases![host_namespaces_and_binds_are_refused];

fn host_namespaces_and_binds_are_refused(case: &Case) {
    for kind in ["pid", "ipc", "network", "mount"] {
        let outcome = without_namespace(case.shell("true"), kind).run();
        assert_refusal(outcome, "linux.namespaces", &format!("host-{kind}"));
    }
    let engine = case.folder("engine");
    let config = settings(case, &format!("engine_sockets = ['{engine}/api.sock']"));
    let sources = [
        ("/", "host-root"),
        ("/proc", "kernel-files"),
        ("/var/lib", "secrets"),
        ("/var/lib/runtier", "secrets"),
        (&engine, "engine-sockets"),
    ];
    for (source, rule) in sources {
        let bundle = case.shell("true").bind(source, "/host", "ro");
        assert_refusal(run_with(&bundle, &config), "mounts[5].source", rule);
    }
}
