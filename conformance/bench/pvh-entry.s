# QEMU enters an uncompressed kernel only by the PVH protocol, which the guest kernel leaves out.
# This turns PVH's hvm_start_info into Linux's boot_params, and takes the 64-bit entry point.

        .section .note.pvh, "a", @note
        .balign 4
        .long 4, 8, 18                          # XEN_ELFNOTE_PHYS32_ENTRY
        .asciz "Xen"
        .quad start

        .section .kernel, "awx"
        .incbin "kernel.bin"

        .text
        .code32
        .globl start
start:                                          # %ebx points to hvm_start_info
        cld
        movw $0x020c, params + 0x206            # version
        movb $0xff, params + 0x210              # type_of_loader
        mov 24(%ebx), %eax                      # cmdline_paddr
        mov %eax, params + 0x228                # cmd_line_ptr
        mov 16(%ebx), %esi                      # modlist_paddr; the one module is the initrd
        mov (%esi), %eax
        mov %eax, params + 0x218                # ramdisk_image
        mov 8(%esi), %eax
        mov %eax, params + 0x21c                # ramdisk_size

        mov 40(%ebx), %esi                      # memmap_paddr
        mov 48(%ebx), %edx                      # memmap_entries
        mov %dl, params + 0x1e8                 # e820_entries
        mov $params + 0x2d0, %edi               # e820_table
1:      mov $5, %ecx                            # an entry is the same, less 4 bytes of padding
        rep movsl
        add $4, %esi
        dec %edx
        jnz 1b

        lgdt gdt_pointer
        mov $0x20, %eax                         # PAE
        mov %eax, %cr4
        mov $level4, %eax
        mov %eax, %cr3
        mov $0xc0000080, %ecx                   # EFER
        rdmsr
        or $0x100, %eax                         # long mode
        wrmsr
        mov $0x80000001, %eax                   # paging and protection
        mov %eax, %cr0
        ljmp $0x10, $long_mode

        .code64
long_mode:
        mov $params, %esi
        mov $KERNEL_ENTRY, %eax
        jmp *%rax

        .balign 8
gdt:    .quad 0, 0, 0x00af9b000000ffff, 0x00cf93000000ffff
gdt_pointer:
        .word gdt_pointer - gdt - 1
        .long gdt

        .balign 4096
params: .fill 4096
level4: .quad level3 + 3                        # present and writable
        .fill 511, 8
level3: .quad level2 + 3
        .fill 511, 8
level2: .set address, 0                         # the first GiB as it is, in pages of 2 MiB
        .rept 512
        .quad address + 0x83
        .set address, address + 0x200000
        .endr
