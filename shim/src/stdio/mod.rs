//! A process's streams. It gets pipes or a terminal of its own, and the shim copies, so that it
//! never holds a file of the engine's and does not notice when the engine restarts.

mod fifo;
mod logger;
mod pump;
mod uri;

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::termios::{Winsize, tcsetwinsize};

use logger::Logger;
use pump::{Outputs, Pumps};
use uri::Destination;

/// How long the end of the output is awaited, which a process in the background may withhold.
const END_LIMIT: Duration = Duration::from_secs(2);
/// How long a slow reader may hold up the deletion.
const READER_LIMIT: Duration = Duration::from_secs(6);

/// The streams as the engine names them. An empty name stands for none.
#[derive(Clone, Debug)]
pub struct Names {
    pub stdin: String,
    pub stdout: String,
    pub stderr: String,
    pub terminal: bool,
}

#[derive(Default)]
pub struct Streams {
    /// The engine's input, output and errors, until they are connected to the process.
    ends: [Option<File>; 3],
    /// Keeps the input from ending before the engine says so.
    input_holder: Option<File>,
    /// Keep the output from breaking while the engine has no reader.
    output_holders: Vec<(PathBuf, File)>,
    logger: Option<Logger>,
    terminal: Option<File>,
    size: Option<Winsize>,
    is_terminal: bool,
    pumps: Pumps,
}

impl Streams {
    pub fn open(names: &Names, namespace: &str, id: &str) -> Result<Self> {
        let mut streams = Self {
            is_terminal: names.terminal,
            ..Self::default()
        };
        if !names.stdin.is_empty() {
            let (reader, holder) = fifo::open_input(names.stdin.as_ref())?;
            (streams.ends[0], streams.input_holder) = (Some(reader), Some(holder));
        }
        match Destination::parse(&names.stdout)? {
            Destination::Program(program) => {
                let (logger, [output, errors]) = Logger::start(&program, namespace, id)?;
                streams.logger = Some(logger);
                (streams.ends[1], streams.ends[2]) = (Some(output), Some(errors));
            }
            output => {
                streams.ends[1] = streams.open_output(output)?;
                if !names.terminal {
                    streams.ends[2] = streams.open_output(Destination::parse(&names.stderr)?)?;
                }
            }
        }
        Ok(streams)
    }

    fn open_output(&mut self, destination: Destination) -> Result<Option<File>> {
        match destination {
            Destination::None => Ok(None),
            Destination::Path(path) if fifo::is_fifo(&path) => {
                let (writer, holder) = fifo::open_output(&path)?;
                self.output_holders.push((path, holder));
                Ok(Some(writer))
            }
            Destination::Path(path) => append_to(&path, false).map(Some),
            Destination::File(path) => append_to(&path, true).map(Some),
            Destination::Program(_) => anyhow::bail!("a logging program must take stdout too"),
        }
    }

    /// What the process starts with. With a terminal, [`Self::attach`] does the connecting.
    pub fn connect(&mut self) -> Result<[OwnedFd; 3]> {
        let mut stream = |number: usize| -> Result<OwnedFd> {
            let Some(end) = self.ends[number].take_if(|_| !self.is_terminal) else {
                return Ok(open_null()?.into());
            };
            let (reader, writer) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?;
            if number == 0 {
                self.pumps.input(end, writer.into()).map(|()| reader)
            } else {
                self.pumps.output(reader.into(), end).map(|()| writer)
            }
        };
        Ok([stream(0)?, stream(1)?, stream(2)?])
    }

    pub fn attach(&mut self, master: OwnedFd) -> Result<()> {
        let master = File::from(master);
        let [input, output, _] = std::mem::take(&mut self.ends);
        if let Some(input) = input {
            self.pumps.input(input, master.try_clone()?)?;
        }
        self.pumps
            .output(master.try_clone()?, output.map_or_else(open_null, Ok)?)?;
        self.terminal = Some(master);
        self.size.map_or(Ok(()), |size| self.resize(size))
    }

    /// A size that comes before the terminal is kept for it.
    pub fn resize(&mut self, size: Winsize) -> Result<()> {
        self.size = Some(size);
        let resized = self
            .terminal
            .iter()
            .try_for_each(|master| tcsetwinsize(master, size));
        resized.context("resize the terminal")
    }

    pub fn close_input(&mut self) {
        self.input_holder = None;
    }

    /// A terminal ends with its process, whoever else still has it open.
    pub fn process_exited(&mut self) -> Outputs {
        if self.terminal.take().is_some() {
            self.pumps.finish();
        }
        self.pumps.outputs.clone()
    }

    /// Passes on the last output, unless nobody is there to read it.
    pub fn close(mut self) {
        self.ends = Default::default();
        let fifos: Vec<_> = self
            .output_holders
            .drain(..)
            .map(|(path, _)| path)
            .collect();
        self.pumps.outputs.await_end(END_LIMIT);
        self.pumps.finish();
        let deadline = Instant::now() + READER_LIMIT;
        self.pumps.outputs.await_end(READER_LIMIT);
        for path in fifos {
            fifo::await_reader(&path, deadline);
        }
    }
}

fn open_null() -> Result<File> {
    let null = File::options().read(true).write(true).open("/dev/null");
    null.context("open /dev/null")
}

fn append_to(path: &Path, create: bool) -> Result<File> {
    let made = path
        .parent()
        .filter(|_| create)
        .map_or(Ok(()), std::fs::create_dir_all);
    made.and_then(|()| {
        File::options()
            .append(true)
            .create(create)
            .mode(0o644)
            .open(path)
    })
    .with_context(|| format!("open the output {}", path.display()))
}
