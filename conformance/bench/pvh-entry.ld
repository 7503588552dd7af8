ENTRY(start)
PHDRS { stub PT_LOAD; kernel PT_LOAD; note PT_NOTE; }
SECTIONS {
    . = 0x200000;
    .text : { *(.text) } :stub
    .note : { *(.note.pvh) } :stub :note
    /* CONFIG_PHYSICAL_START */
    . = 0x1000000;
    .kernel : { *(.kernel) } :kernel
    /DISCARD/ : { *(*) }
}
