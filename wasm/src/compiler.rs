//! From a module to native code, always in the [jail](crate::jail).

use std::fs::File;
use std::io::{self, Read, Write};
use std::num::NonZeroUsize;

use rayon::{ThreadPool, ThreadPoolBuilder};
use rustix::process::{Pid, WaitOptions, waitpid};
use sha2::{Digest, Sha256};
use wasmtime::error::Context;
use wasmtime::{Config, Engine, Result, bail, ensure};

use crate::jail::{self, Place};

/// A native program's usual stack.
const STACK_BYTES: usize = 8 << 20;
/// For the engine's own frames above the module's.
const SPARE_STACK_BYTES: usize = 1 << 20;
/// The runtime has the same bound.
const MAX_MODULE_MIB: u64 = 256;
/// After the magic and the version, a component has layer 1.
const COMPONENT_LAYER: [u8; 2] = [1, 0];

/// The module was in order, and its code did not reach the output.
#[derive(Debug)]
pub struct Unwritten;

impl std::fmt::Display for Unwritten {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("write its code")
    }
}

pub fn engine() -> Result<Engine> {
    let mut config = Config::new();
    config
        .max_wasm_stack(STACK_BYTES)
        .async_stack_size(STACK_BYTES + SPARE_STACK_BYTES)
        // Only a debugger reads it, and to register it takes a share of each start.
        .native_unwind_info(false);
    Engine::new(&config)
}

/// For the runtime, on the host.
pub fn serve(digest: &str) -> Result<()> {
    let compiler = Compiler::in_jail(Place::Host)?;
    let source = read(io::stdin())?;
    // Before the module can have had any effect, so that it chooses only the code for itself.
    ensure!(
        format!("{:x}", Sha256::digest(&source)) == digest,
        "it was changed while it was read"
    );
    let (code, mut output) = (compiler.compile(&source)?, io::stdout());
    (output.write_all(&code).and_then(|()| output.flush())).context(Unwritten)
}

/// For the engine, in the container. The caller must have one thread.
pub fn in_child(source: &File) -> Result<Vec<u8>> {
    let (mut reader, mut writer) = io::pipe().context("create a pipe")?;
    // SAFETY: there is no other thread, so no lock is held.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        drop(reader);
        let compiled =
            Compiler::in_jail(Place::Container).and_then(|it| it.compile(&read(source)?));
        let status = i32::from(compiled.is_err());
        let output = compiled.unwrap_or_else(|error| format!("{error:#}").into());
        std::process::exit(writer.write_all(&output).map_or(2, |()| status));
    }
    let pid = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error);
    let (pid, mut output) = (pid.context("start the compiler")?, Vec::new());
    drop(writer);
    reader.read_to_end(&mut output)?;
    let (_, end) = waitpid(Some(pid), WaitOptions::empty())?.context("wait for the compiler")?;
    match (end.exit_status(), end.terminating_signal()) {
        (Some(0), _) => Ok(output),
        (Some(1), _) => bail!("{}", String::from_utf8_lossy(&output)),
        (_, Some(libc::SIGKILL)) => bail!("its compiler was killed (is the memory limit too low?)"),
        _ => bail!("its compiler crashed"),
    }
}

struct Compiler {
    engine: Engine,
    threads: ThreadPool,
}

impl Compiler {
    fn in_jail(place: Place) -> Result<Self> {
        // One installs signal handlers, and the other reads the cgroup's quota.
        let (engine, count) = (engine()?, std::thread::available_parallelism());
        jail::enter(place).context("confine its compiler")?;
        let with = |count| ThreadPoolBuilder::new().num_threads(count);
        // A limit on pids may leave no room for them.
        let threads = (with(count.map_or(1, NonZeroUsize::get)).build())
            .or_else(|_| with(1).use_current_thread().build())?;
        Ok(Self { engine, threads })
    }

    fn compile(&self, source: &[u8]) -> Result<Vec<u8>> {
        const INVALID: &str = "invalid WebAssembly";
        // Some editors begin a text with this mark.
        let source = source.strip_prefix("\u{feff}".as_bytes()).unwrap_or(source);
        let binary = wat::parse_bytes(source).context(INVALID)?;
        let translate = if binary.get(6..8) == Some(&COMPONENT_LAYER) {
            Engine::precompile_component
        } else {
            Engine::precompile_module
        };
        (self.threads.install(|| translate(&self.engine, &binary))).context(INVALID)
    }
}

fn read(source: impl Read) -> Result<Vec<u8>> {
    let (mut bytes, limit) = (Vec::new(), MAX_MODULE_MIB << 20);
    let length = (source.take(limit + 1).read_to_end(&mut bytes)).context("read it")?;
    ensure!(
        length as u64 <= limit,
        "it is larger than the limit of {MAX_MODULE_MIB} MiB"
    );
    Ok(bytes)
}
