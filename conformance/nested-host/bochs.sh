# shellcheck shell=bash
# shellcheck disable=SC2154,SC2034 # variables are shared with boot
# The nested host with VT-x: one Skylake processor, with 2 GiB. Its clock counts instructions.

per_second=200000000
# It has too few disk channels, so these folders come as the others do.
disks=()

mkdir "$work/cd"
cp "$host"/{vmlinuz,initrd} "$programs"/usr/lib/{ISOLINUX/isolinux.bin,syslinux/modules/bios/ldlinux.c32} "$work/cd/"
echo "default vmlinuz initrd=initrd console=ttyS0,115200 $kernel_options reboot=triple cryptomgr.notests" \
    "tsc=reliable tsc_early_khz=$((per_second / 1000)) job=$job" >"$work/cd/isolinux.cfg"
"${loader[@]}" "$programs/usr/bin/genisoimage" -quiet -o "$work/cd.iso" \
    -b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table "$work/cd"

cat >"$work/bochsrc" <<END
cpu: model=corei7_skylake_x, count=1, ips=$per_second, reset_on_triple_fault=0
memory: guest=2048, host=2048
clock: sync=none, time0=utc
romimage: file="$programs/usr/share/bochs/BIOS-bochs-latest", options=fastboot
vgaromimage: file="$programs/usr/share/vgabios/vgabios.bin"
pci: enabled=1, chipset=i440fx, slot1=e1000
e1000: enabled=1, mac=52:54:00:12:34:56, ethmod=slirp
ata0-master: type=cdrom, path=cd.iso, status=inserted
ata1-master: type=disk, path=scratch.img, mode=flat
boot: cdrom
com1: enabled=1, mode=file, dev=console
display_library: term
sound: driver=dummy
speaker: enabled=0
log: /dev/null
info: action=ignore
error: action=ignore
panic: action=fatal
END
echo c >"$work/continue"

# diod asks for no password, so only the emulator shares its network namespace.
# The one display without a window or a port wants a terminal.
diod=("${loader[@]}" "$programs/usr/sbin/diod" --foreground --no-auth --no-userdb --config-file /dev/null
    --logdest /dev/null)
writable=()
for folder in "$job" "${outs[@]}"; do writable+=(--export "$folder"); done
bochs=("${loader[@]}" "$programs/usr/bin/bochs-bin" -q -f bochsrc -rc continue)
cat >"$work/start" <<END
cd ${work@Q}
ip link set lo up
${diod[*]@Q} --listen 127.0.0.1:564 --export-opts ro --export / &
${diod[*]@Q} --listen 127.0.0.1:565 ${writable[*]@Q} &
export LTDL_LIBRARY_PATH=${libraries@Q}/bochs/plugins BXSHARE=${programs@Q}/usr/share/bochs TERM=vt100
bochs=(${bochs[*]@Q})
SHELL=/bin/bash script -qec "\${bochs[*]@Q}" /dev/null >/dev/null
END
as_owner=(as_root)
machine=(unshare --net --pid --fork --kill-child bash "$work/start")
