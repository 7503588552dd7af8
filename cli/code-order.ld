/*
 * Sets apart the code that a supervisor and a VMM do not run. The kernel maps code 64 KiB at a time,
 * so in the compiler's order they would hold most of it. A wrong pattern costs only memory.
 */
SECTIONS {
    .text.commands : {
        *(.text.*clap_* .text.*runtier3cli* .text.*runtier..cli*)
        *(.text.*serde_path_to_error* .text.*oci_spec*Deserialize* .text.*visit_map* .text.*toml*)
        *(.text.*Deserialize*Option* .text.*spec..document* .text.*spec7lenient*)
        *(.text.*hardened* .text.*egress* .text.*runtier_policy* .text.*runtier_audit*)
        *(.text.*container7seccomp* .text.*container6launch*)
        *libseccomp*(.text .text.*)
    }
    .text.rare : {
        *(.text.*regex* .text.*aho_corasick* .text.*zvariant* .text.*systemd*)
        *(.text.*fmt..Debug* .text.*gimli* .text.*addr2line* .text.*miniz_oxide* .text.*rustc_demangle*)
        *(.text.unlikely.*)
    }
} INSERT BEFORE .text;
