//! Reading files that others name, without waiting on them or taking in too much.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use runtier_container::{describe, spec};
use rustix::fs::{Mode, OFlags};
use serde::de::DeserializeOwned;

use crate::model::{Error, Result};

/// A thousand times an engine's usual config.json.
const MAX_INPUT_MIB: u64 = 16;

/// Reads a spec, or a part of one such as a process, from a file or a pipe.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = read_limited(path).map_err(|error| Error::file(path, describe(&error)))?;
    spec::parse(&bytes).map_err(|error| Error::file(path, error))
}

/// The path `-` stands for standard input.
pub fn read_limited(path: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let (mut bytes, limit) = (Vec::with_capacity(32 << 10), MAX_INPUT_MIB << 20);
    if source.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::new(
            ErrorKind::FileTooLarge,
            format!("larger than the limit of {MAX_INPUT_MIB} MiB"),
        ));
    }
    Ok(bytes)
}

/// A FIFO or a device would keep its reader waiting.
pub fn open_regular(path: &Path) -> Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let opened = rustix::fs::open(path, flags, Mode::empty()).map_err(io::Error::from);
    (opened.map(File::from).and_then(regular)).map_err(|error| Error::file(path, describe(&error)))
}

pub fn regular(file: File) -> io::Result<File> {
    if file.metadata()?.is_file() {
        Ok(file)
    } else {
        Err(io::Error::other("not a regular file"))
    }
}
