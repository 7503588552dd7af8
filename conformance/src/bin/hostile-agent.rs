//! Takes the place of a guest's agent. It says yes to every request, and starts no container.
//!
//! Once started, it carries out each line of the container's input and then prints `done LINE`. A line is
//! one of the deeds in `misbehave`, or else a script for `/busybox`, as root of the whole guest.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use rustix::net::{AddressFamily, SocketType, socket};

const CONTROL_PORT: u32 = 1;
const INPUT_PORT: u32 = 5;
const OUTPUT_PORT: u32 = 6;
const LOOPBACK_PORT: u32 = 1 << 31;

// The numbers of the protocol's variants.
const CREATE: u8 = 0;
const START: u8 = 1;
const STATS: u8 = 7;
const NETWORK: u8 = 8;
const COUNT_MEMORY: u8 = 12;
const SETTINGS: u8 = 13;
const REPLY: u8 = 0;
const EXITED: u8 = 1;
const OUT_OF_MEMORY: u8 = 2;

static IS_SILENT: AtomicBool = AtomicBool::new(false);

fn main() -> io::Result<()> {
    IS_SILENT.store(Path::new("/silent").exists(), Ordering::SeqCst);
    let mut host = connect(CONTROL_PORT)?;
    let mut greeting = [0; 12];
    host.read_exact(&mut greeting)?;
    host.write_all(&greeting)?;
    loop {
        let Ok(call) = receive(&host) else {
            // To exit would panic the guest, and hide what the host makes of the deed.
            thread::park();
            continue;
        };
        let number_length = 1 + call.iter().take_while(|&&byte| byte >= 0x80).count();
        let (number, request) = call.split_at(number_length);
        let answer = match request[0] {
            _ if IS_SILENT.load(Ordering::SeqCst) => continue,
            CREATE | NETWORK => [vec![1, 1], text("forged\n\x1b[2Jwarning")].concat(),
            SETTINGS => vec![1, 0],
            STATS => [
                vec![2],
                text("{\"memory\": {\"raw\": {\"\u{9b}2Jfigure\": 1}}}"),
            ]
            .concat(),
            COUNT_MEMORY => [vec![3], varint(u64::MAX)].concat(),
            _ => vec![0],
        };
        send(&host, &[&[REPLY], number, &[0], &answer].concat())?;
        if request[0] == START {
            let host = host.try_clone()?;
            thread::spawn(move || obey(&host));
        }
    }
}

fn obey(host: &File) -> io::Result<()> {
    let (input, mut output) = (connect(INPUT_PORT)?, connect(OUTPUT_PORT)?);
    fs::create_dir("/bin")?;
    Command::new("/busybox")
        .args(["--install", "-s", "/bin"])
        .status()?;
    writeln!(output, "ready")?;
    for line in BufReader::new(input).lines() {
        let line = line?;
        if let Err(error) = misbehave(&line, host, &output) {
            writeln!(output, "failed: {error}")?;
        }
        writeln!(output, "done {line}")?;
    }
    Ok(())
}

fn misbehave(deed: &str, mut host: &File, output: &File) -> io::Result<()> {
    match deed {
        "oversized-frame" => host.write_all(&[0xff; 1 << 20]),
        "malformed-frame" => send(host, &[99; 100]),
        "oversized-packet" => connect(LOOPBACK_PORT)?.write_all(&[0xff; 100]),
        "second-connection" => connect(CONTROL_PORT).map(drop),
        // 16 MiB of answers to no call, and news of no process.
        "stray-notices" => {
            let stray = [vec![REPLY, 0, 1], text(&"x".repeat(65_000))].concat();
            let notices = [&stray[..], &[EXITED, 99, 0], &[OUT_OF_MEMORY, 99]];
            (0..258).try_for_each(|_| notices.iter().try_for_each(|notice| send(host, notice)))
        }
        // The streams stay open, so the host waits for the rest of the output.
        "false-exit" => send(host, &[EXITED, 1, 0]),
        "silence" => {
            IS_SILENT.store(true, Ordering::SeqCst);
            Ok(())
        }
        "all-memory" => loop {
            std::hint::black_box(vec![1u8; 1 << 20].leak());
        },
        script => {
            let mut shell = Command::new("/bin/sh");
            shell.args(["-c", script]).env("PATH", "/bin");
            shell
                .stdout(output.try_clone()?)
                .stderr(output.try_clone()?);
            shell.status().map(drop)
        }
    }
}

fn receive(mut host: &File) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    host.read_exact(&mut length)?;
    let mut body = vec![0; u32::from_le_bytes(length) as usize];
    host.read_exact(&mut body).map(|()| body)
}

fn send(mut host: &File, body: &[u8]) -> io::Result<()> {
    let length = u32::try_from(body.len()).map_err(io::Error::other)?;
    host.write_all(&[&length.to_le_bytes(), body].concat())
}

fn text(text: &str) -> Vec<u8> {
    [varint(text.len() as u64), text.into()].concat()
}

fn varint(value: u64) -> Vec<u8> {
    let low = (value & 0x7f) as u8;
    match value >> 7 {
        0 => vec![low],
        high => [vec![low | 0x80], varint(high)].concat(),
    }
}

/// To the sandbox's own VMM, which is all that a guest's vsock reaches.
fn connect(port: u32) -> io::Result<File> {
    let stream: OwnedFd = socket(AddressFamily::VSOCK, SocketType::STREAM, None)?;
    let address = libc::sockaddr_vm {
        svm_family: AddressFamily::VSOCK.as_raw(),
        svm_reserved1: 0,
        svm_port: port,
        svm_cid: libc::VMADDR_CID_HOST,
        svm_zero: [0; 4],
    };
    let length = size_of_val(&address).try_into().expect("it is small");
    loop {
        // SAFETY: the kernel reads `length` bytes, which is the size of the address.
        if unsafe { libc::connect(stream.as_raw_fd(), (&raw const address).cast(), length) } == 0 {
            return Ok(stream.into());
        }
        // Linux gives up after two seconds, which is not long for a busy emulated host.
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::TimedOut {
            return Err(error);
        }
    }
}
