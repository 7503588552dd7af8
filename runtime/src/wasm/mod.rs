//! A container or an exec whose program is WebAssembly.
//!
//! The host finds the module, and has the engine compile it in a jail of its own, where no workload
//! has run. The container gets the engine and the code as descriptors, so its root gains nothing.

mod cache;
mod compiler;
mod find;

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use oci_spec::runtime::Process;
use runtier_container::{Code, Context, Module, ProcessHandle, describe};
use sha2::{Digest, Sha256};

use crate::host::{executable, is_unprivileged};
use crate::model::{Error, Result};
use crate::state::Container;
use cache::{Cache, Draft, Entry};
use find::Found;

const ENGINE: &str = "runtier-wasm";
/// The host reads all of it, outside the container's limits.
const MAX_MODULE_MIB: u64 = 256;
const READ_BYTES: usize = 64 << 10;

/// What is left to do for a module whose code is not in the cache.
pub struct Compilation {
    path: PathBuf,
    source: File,
    digest: String,
    engine: OwnedFd,
    draft: Draft,
}

/// Both are absent for a native program. The module's code is complete once the compilation has run.
pub type Prepared = (Option<Module>, Option<Compilation>);

pub fn for_first_process(container: &Container) -> Result<Prepared> {
    prepare(container, find::in_bundle(container.spec())?)
}

/// With the compilation done.
pub fn for_exec(
    container: &Container,
    first: &ProcessHandle,
    new: &Process,
) -> Result<Option<Module>> {
    let (module, compilation) = prepare(container, find::beside(first, container.spec(), new)?)?;
    compilation.map_or(Ok(()), |it| it.run(container))?;
    // The digest of a file that is no module could give away a secret.
    let is_filled = |code: &Code| rustix::fs::fstat(&code.file).is_ok_and(|it| it.st_size > 0);
    Ok(module.map(|it| Module {
        code: it.code.filter(is_filled),
        ..it
    }))
}

fn prepare(container: &Container, found: Option<Found>) -> Result<Prepared> {
    let Some(Found { path, source }) = found else {
        return Ok((None, None));
    };
    container.check_runs_modules()?;
    let engine = open_engine()?;
    let settings = &container.record.wasm;
    // A rootless container could be given any folder of its user's.
    let is_cached = settings.max_cache_mib > 0 && !is_unprivileged();
    let tenant = container.record.tenant.as_deref().filter(|_| is_cached);
    let (mut code, mut compilation) = (None, None);
    if let Some((tenant, source)) = tenant.zip(source) {
        let digest = digest_of(&source).map_err(|error| unusable(&path, describe(&error)))?;
        let entry = Cache::open(settings).and_then(|cache| cache.entry(tenant, &engine, &digest));
        match entry {
            Ok(Entry { code: file, draft }) => {
                if let Some(draft) = draft {
                    compilation = Some(Compilation {
                        path: path.clone(),
                        source,
                        digest: digest.clone(),
                        engine: (engine.try_clone().action("duplicate a descriptor")?).into(),
                        draft,
                    });
                }
                let file = file.into();
                code = Some(Code { file, digest });
            }
            Err(error) => warn_uncached(&path, &describe(&error)),
        }
    }
    let engine = engine.into();
    Ok((Some(Module { path, engine, code }), compilation))
}

impl Compilation {
    /// Under the limits of the container's cgroup, or its guest's, which must have its process.
    pub fn run(self, container: &Container) -> Result<()> {
        let limit = Duration::from_secs(container.record.wasm.compile_seconds.get().into());
        let sandbox = container.sandbox_id().map(|id| container.sibling(id));
        let job = compiler::Job {
            engine: &self.engine,
            source: &self.source,
            digest: &self.digest,
            output: &self.draft.file,
            max_bytes: self.draft.max_bytes(),
        };
        let fault = match job.run(sandbox.transpose()?.as_ref().unwrap_or(container), limit)? {
            compiler::Outcome::Compiled => self.draft.publish().err().map(|it| describe(&it)),
            compiler::Outcome::Invalid => None,
            compiler::Outcome::Unwritten(reason) => Some(reason),
            compiler::Outcome::Unusable(reason) => return Err(unusable(&self.path, reason)),
        };
        fault.inspect(|reason| warn_uncached(&self.path, reason));
        Ok(())
    }
}

fn open_engine() -> Result<File> {
    let own = executable::path().action("find the runtime's program file")?;
    let path = own.with_file_name(ENGINE);
    executable::protected(&path).map_err(|error| {
        let cause = describe(&error);
        let reason = format!("{cause}. WebAssembly needs this program: run `runtier setup guest`");
        Error::file(&path, reason)
    })
}

fn digest_of(mut source: &File) -> io::Result<String> {
    let (mut digest, limit) = (Sha256::new(), MAX_MODULE_MIB << 20);
    let mut reader = BufReader::with_capacity(READ_BYTES, source.take(limit + 1));
    if source.metadata()?.len() > limit || io::copy(&mut reader, &mut digest)? > limit {
        let reason = format!("it is larger than the limit of {MAX_MODULE_MIB} MiB");
        return Err(io::Error::other(reason));
    }
    source.rewind().map(|()| format!("{:x}", digest.finalize()))
}

fn unusable(path: &std::path::Path, reason: impl std::fmt::Display) -> Error {
    let reason = format!("exec: {path:?}: {reason}");
    Error::Launch(runtier_container::Error::Reported(reason))
}

fn warn_uncached(path: &std::path::Path, reason: &str) {
    log::warn!("the container will compile {path:?} itself, since it cannot be cached: {reason}");
}
