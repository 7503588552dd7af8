# shellcheck shell=bash
# shellcheck disable=SC2154,SC2034 # variables are shared with boot
# The nested host with AMD-V, or with arm64's EL2.

shares=()
share() { shares+=(-virtfs "local,security_model=none,multidevs=remap,mount_tag=$1,path=${2//,/,,}${3:-}"); }
share root / ,readonly=on
share job "$job"
[[ -z $FOREIGN ]] || share foreign "$FOREIGN_ROOT" ,readonly=on
for index in "${!outs[@]}"; do share "out$index" "${outs[index]}"; done

# The image is sparse, so room to spare costs nothing.
# shellcheck disable=SC2094 # the folder is opened only to lock it
make_image() (
    flock 9
    [[ ! -e $1.img ]] || exit 0
    quietly mkfs.ext4 -F -O ^has_journal -d "$1" "$1.partial" "$(($(du -sm "$1" | cut -f1) * 2 + 256))M"
    mv "$1.partial" "$1.img"
) 9<"$1"
for disk in "${disks[@]}"; do
    make_image "$disk"
    shares+=(-drive "file=${disk//,/,,}.img,format=raw,if=virtio,readonly=on")
done

# One processor by default. With two, QEMU can keep running kernel code that the other has just
# patched, as making a cgroup does, and the host dies of an "int3" oops.
# The rest is for speed: QEMU emulates string instructions a byte at a time, and walks a fifth level
# of page tables.
model=(-M q35 -cpu "max,-erms,-fsrm,-la57$cpu_options") serial=ttyS0
[[ $ARCH == x86_64 ]] || model=(-M 'virt,virtualization=on,gic-version=3' -cpu neoverse-n1) serial=ttyAMA0
as_owner=()
machine=(env "QEMU_MODULE_DIR=$libraries/qemu" "${loader[@]}" "$programs/usr/bin/qemu-system-$ARCH"
    -L "$programs/usr/share/qemu" -L "$programs/usr/share/seabios"
    "${model[@]}" -accel tcg -smp "${TESTBED_CPUS:-1}" -m "${TESTBED_MEMORY:-6G}"
    -nodefaults -display none -no-reboot -serial "file:$work/console"
    -kernel "$host/vmlinuz" -initrd "$host/initrd" -append "console=$serial $kernel_options ${FOREIGN:+foreign=1}"
    -drive "file=$work/scratch.img,format=raw,if=virtio,cache=unsafe" "${shares[@]}")
