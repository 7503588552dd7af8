/*
 * Sets apart the code that a supervisor does not run. The kernel maps code 64 KiB at a time, so in
 * the compiler's order it would hold most of it. scripts/lint fails on a module that is not there.
 */
SECTIONS {
    .text.commands : {
        *(.text.*clap_* .text.*7runtier[0-9]* .text.*runtier..*)
        *(.text.*serde_path_to_error* .text.*oci_spec*Deserialize* .text.*visit_map* .text.*toml*)
        *(.text.*Deserialize*Option* .text.*encoding_rs*)
        *(.text.*runtier_container*spec*document* .text.*runtier_container*spec*lenient*)
        *(.text.*runtier_runtime*lifecycle* .text.*runtier_runtime*admission*)
        *(.text.*runtier_runtime*hardened* .text.*runtier_runtime*host_rules*)
        *(.text.*runtier_runtime*egress* .text.*runtier_policy* .text.*runtier_audit*)
        *(.text.*runtier_container*seccomp* .text.*runtier_container*launch*)
        *(.text.*runtier_runtime*backend*vm*template* .text.*runtier_runtime*backend*vm*create*)
        *(.text.*runtier_runtime*model*config* .text.*runtier_container*spec*validate* .text.*sha2*)
        *(.text.*runtier_runtime*backend*namespaces* .text.*libcontainer*)
        *libseccomp*(.text .text.*)
    }
    .text.rare : {
        *(.text.*regex* .text.*aho_corasick* .text.*zvariant* .text.*runtier_container*cgroup*systemd*)
        *(.text.*runtier_container*criu* .text.*protobuf* .text.*runtier_changes* .text.*3tar[0-9]* .text.*tar..*)
        *(.text.*runtier_runtime*state*snapshots* .text.*runtier_runtime*backend*vm*snapshot*)
        *(.text.*runtier_runtime*backend*gvisor* .text.*runtier_runtime*wasm*)
        *(.text.*runtier_runtime*backend*guest*checkpoint* .text.*runtier_runtime*backend*guest*member*)
        *(.text.*pathrs* .text.*yasna* .text.*webpki* .text.*rcgen* .text.*ring_core*)
        *(.text.*fmt..Debug* .text.*gimli* .text.*addr2line* .text.*miniz_oxide* .text.*rustc_demangle*)
        *(.text.unlikely.*)
    }
} INSERT BEFORE .text;
