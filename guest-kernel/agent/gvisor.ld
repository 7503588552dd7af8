/*
 * Ends the read-only data at a page boundary. gVisor zeroes the rest of a segment's last page, and
 * for that one write it gives each sandbox a copy of up to 2 MiB of the segment.
 */
SECTIONS {
    .rodata.end : { BYTE(0); . = ALIGN(4096); }
} INSERT AFTER .eh_frame;
