//! The engine's FIFOs. Each is opened at both ends, since the engine's own end comes and goes.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::io::ioctl_fionread;

/// An engine opens its end in the background. If ours had come and gone by then, it would wait for ever.
const READER_LIMIT: Duration = Duration::from_secs(2);
const READER_PAUSE: Duration = Duration::from_millis(2);

pub fn is_fifo(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.file_type().is_fifo())
}

/// The reading end, and a writer that holds it open.
pub fn open_input(path: &Path) -> Result<(File, File)> {
    ensure!(is_fifo(path), "the input {} is not a FIFO", path.display());
    let ends = reader(path).and_then(|reader| Ok((reader, writer(path)?)));
    ends.with_context(|| format!("open the input {}", path.display()))
}

/// The writing end, and a reader that holds it open.
pub fn open_output(path: &Path) -> Result<(File, File)> {
    let open = || -> io::Result<_> {
        let deadline = Instant::now() + READER_LIMIT;
        let mut early = writer(path);
        while early.is_err() && Instant::now() < deadline {
            std::thread::sleep(READER_PAUSE);
            early = writer(path);
        }
        let holder = reader(path)?;
        let writer = early.or_else(|_| writer(path))?;
        fcntl_setfl(&writer, OFlags::empty())?;
        Ok((writer, holder))
    };
    open().with_context(|| format!("open the output {}", path.display()))
}

/// Returns when the FIFO is empty or has no reader. ctr stops reading as soon as a process is deleted.
pub fn await_reader(path: &Path, deadline: Instant) {
    let is_being_read = || writer(path).is_ok_and(|fifo| ioctl_fionread(fifo).unwrap_or(0) > 0);
    while Instant::now() < deadline && is_being_read() {
        std::thread::sleep(READER_PAUSE);
    }
}

fn reader(path: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)
}

/// Fails while there is no reader.
fn writer(path: &Path) -> io::Result<File> {
    File::options()
        .write(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)
}
