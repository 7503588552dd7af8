//! Maps FUSE requests onto the share's operations, and checks every name on the way.
//!
//! Anything else is answered with `ENOSYS`, after which the guest manages alone. That includes
//! FLUSH: writes reach the host before they return, so `close` needs no round trip.

use std::ffi::CStr;
use std::io::Result;
use std::time::Duration;

use fuse_backend_rs::abi::fuse_abi::{CreateIn, LK_FLOCK, WRITE_KILL_PRIV, stat64, statvfs64};
use fuse_backend_rs::api::filesystem::{
    Context, DirEntry, Entry, FileLock, FileSystem, FsOptions, GetxattrReply, ListxattrReply,
    OpenOptions, SetattrValid, ZeroCopyReader, ZeroCopyWriter,
};
use rustix::fs::{AtFlags, FileType};

use super::Share;
use super::create::NewEntry;
use super::transfer::{Extent, WriteOptions};
use crate::name::Name;

fn extent(node: u64, handle: u64, offset: u64, length: impl Into<u64>) -> Extent {
    Extent {
        node,
        handle,
        offset,
        length: length.into(),
    }
}

impl FileSystem for Share {
    type Inode = u64;
    type Handle = u64;

    fn init(&self, _offered: FsOptions) -> Result<FsOptions> {
        self.reset()?;
        // Not WRITEBACK_CACHE, under which the guest ignores sizes from the host. Not the lock
        // options: `guest-kernel/share` asks for locks in a way that never waits.
        Ok(FsOptions::ASYNC_READ
            | FsOptions::ASYNC_DIO
            | FsOptions::BIG_WRITES
            | FsOptions::MAX_PAGES
            | FsOptions::PARALLEL_DIROPS
            | FsOptions::DO_READDIRPLUS
            | FsOptions::READDIRPLUS_AUTO
            | FsOptions::CACHE_SYMLINKS
            | FsOptions::SUBMOUNTS
            | FsOptions::POSIX_ACL
            | FsOptions::DONT_MASK
            | FsOptions::HANDLE_KILLPRIV_V2)
    }

    fn destroy(&self) {
        // DESTROY cannot report an error. The next INIT will.
        let _ = self.reset();
    }

    fn lookup(&self, caller: &Context, parent: u64, name: &CStr) -> Result<Entry> {
        Ok(self.look_up(caller, parent, Name::new(name)?)?)
    }

    fn forget(&self, _: &Context, node: u64, count: u64) {
        self.forget_node(node, count);
    }

    fn getattr(&self, _: &Context, node: u64, _: Option<u64>) -> Result<(stat64, Duration)> {
        Ok(self.attributes(node)?)
    }

    fn setattr(
        &self,
        _: &Context,
        node: u64,
        new: stat64,
        handle: Option<u64>,
        valid: SetattrValid,
    ) -> Result<(stat64, Duration)> {
        Ok(self.set_attributes(node, handle, &new, valid)?)
    }

    fn statfs(&self, _: &Context, node: u64) -> Result<statvfs64> {
        Ok(self.file_system_usage(node)?)
    }

    fn readlink(&self, _: &Context, node: u64) -> Result<Vec<u8>> {
        Ok(self.read_link(node)?)
    }

    fn symlink(&self, caller: &Context, target: &CStr, parent: u64, name: &CStr) -> Result<Entry> {
        Ok(self.make_symlink(NewEntry::new(caller, parent, name, 0o777)?, target)?)
    }

    fn mknod(
        &self,
        caller: &Context,
        parent: u64,
        name: &CStr,
        mode: u32,
        device: u32,
        umask: u32,
    ) -> Result<Entry> {
        let new = NewEntry::new(caller, parent, name, mode)?.under(umask);
        Ok(self.make_node(new, FileType::from_raw_mode(mode), device)?)
    }

    fn mkdir(
        &self,
        caller: &Context,
        parent: u64,
        name: &CStr,
        mode: u32,
        umask: u32,
    ) -> Result<Entry> {
        Ok(self.make_directory(NewEntry::new(caller, parent, name, mode)?.under(umask))?)
    }

    fn create(
        &self,
        caller: &Context,
        parent: u64,
        name: &CStr,
        request: CreateIn,
    ) -> Result<(Entry, Option<u64>, OpenOptions, Option<u32>)> {
        let new = NewEntry::new(caller, parent, name, request.mode)?;
        let (entry, handle) = self.make_and_open(new.under(request.umask), request.flags)?;
        Ok((entry, Some(handle), OpenOptions::empty(), None))
    }

    fn link(&self, _: &Context, node: u64, parent: u64, name: &CStr) -> Result<Entry> {
        Ok(self.make_link(node, parent, Name::new(name)?)?)
    }

    fn unlink(&self, _: &Context, parent: u64, name: &CStr) -> Result<()> {
        Ok(self.remove(parent, Name::new(name)?, AtFlags::empty())?)
    }

    fn rmdir(&self, _: &Context, parent: u64, name: &CStr) -> Result<()> {
        Ok(self.remove(parent, Name::new(name)?, AtFlags::REMOVEDIR)?)
    }

    fn rename(
        &self,
        _: &Context,
        from: u64,
        old: &CStr,
        to: u64,
        new: &CStr,
        flags: u32,
    ) -> Result<()> {
        Ok(self.move_entry((from, Name::new(old)?), (to, Name::new(new)?), flags)?)
    }

    fn open(
        &self,
        caller: &Context,
        node: u64,
        flags: u32,
        _: u32,
    ) -> Result<(Option<u64>, OpenOptions, Option<u32>)> {
        let (handle, options) = self.open_file(caller, node, flags)?;
        Ok((Some(handle), options, None))
    }

    fn read(
        &self,
        _: &Context,
        node: u64,
        handle: u64,
        to: &mut dyn ZeroCopyWriter,
        size: u32,
        offset: u64,
        _: Option<u64>,
        _: u32,
    ) -> Result<usize> {
        self.read_into(extent(node, handle, offset, size), to)
    }

    fn write(
        &self,
        _: &Context,
        node: u64,
        handle: u64,
        from: &mut dyn ZeroCopyReader,
        size: u32,
        offset: u64,
        _: Option<u64>,
        from_page_cache: bool,
        open_flags: u32,
        write_flags: u32,
    ) -> Result<usize> {
        let has = |flags: i32| !from_page_cache && open_flags.cast_signed() & flags == flags;
        let options = WriteOptions {
            append: has(libc::O_APPEND),
            sync: has(libc::O_DIRECT | libc::O_DSYNC),
            clear_set_id_bits: write_flags & WRITE_KILL_PRIV != 0,
        };
        self.write_from(extent(node, handle, offset, size), from, options)
    }

    fn fallocate(
        &self,
        _: &Context,
        node: u64,
        handle: u64,
        mode: u32,
        offset: u64,
        length: u64,
    ) -> Result<()> {
        Ok(self.allocate(extent(node, handle, offset, length), mode)?)
    }

    fn lseek(&self, _: &Context, node: u64, handle: u64, offset: u64, whence: u32) -> Result<u64> {
        Ok(self.seek(node, handle, offset, whence)?)
    }

    fn fsync(&self, _: &Context, node: u64, data_only: bool, handle: u64) -> Result<()> {
        Ok(self.sync(node, handle, data_only)?)
    }

    fn getlk(
        &self,
        _: &Context,
        node: u64,
        handle: u64,
        _: u64,
        wanted: FileLock,
        _: u32,
    ) -> Result<FileLock> {
        Ok(self.test_lock(node, handle, &wanted)?)
    }

    fn setlk(
        &self,
        _: &Context,
        node: u64,
        handle: u64,
        _: u64,
        wanted: FileLock,
        flags: u32,
    ) -> Result<()> {
        Ok(self.set_lock(node, handle, &wanted, flags & LK_FLOCK != 0)?)
    }

    fn release(
        &self,
        _: &Context,
        node: u64,
        _: u32,
        handle: u64,
        _: bool,
        _: bool,
        _: Option<u64>,
    ) -> Result<()> {
        Ok(self.close(node, handle)?)
    }

    fn opendir(
        &self,
        caller: &Context,
        node: u64,
        flags: u32,
    ) -> Result<(Option<u64>, OpenOptions)> {
        Ok((
            Some(self.open_directory(caller, node, flags)?),
            OpenOptions::empty(),
        ))
    }

    fn readdir(
        &self,
        _: &Context,
        node: u64,
        handle: u64,
        size: u32,
        offset: u64,
        add: &mut dyn FnMut(DirEntry) -> Result<usize>,
    ) -> Result<()> {
        self.list(extent(node, handle, offset, size), add)
    }

    fn readdirplus(
        &self,
        _: &Context,
        node: u64,
        handle: u64,
        size: u32,
        offset: u64,
        add: &mut dyn FnMut(DirEntry, Entry) -> Result<usize>,
    ) -> Result<()> {
        self.list_with_attributes(extent(node, handle, offset, size), add)
    }

    fn fsyncdir(&self, _: &Context, node: u64, data_only: bool, handle: u64) -> Result<()> {
        Ok(self.sync(node, handle, data_only)?)
    }

    fn releasedir(&self, _: &Context, node: u64, _: u32, handle: u64) -> Result<()> {
        Ok(self.close(node, handle)?)
    }

    fn getxattr(&self, _: &Context, node: u64, name: &CStr, size: u32) -> Result<GetxattrReply> {
        Ok(self.xattr(node, name, size)?)
    }

    fn listxattr(&self, caller: &Context, node: u64, size: u32) -> Result<ListxattrReply> {
        Ok(self.xattr_names(caller, node, size)?)
    }

    fn setxattr(
        &self,
        _: &Context,
        node: u64,
        name: &CStr,
        value: &[u8],
        flags: u32,
    ) -> Result<()> {
        Ok(self.set_xattr(node, name, value, flags)?)
    }

    fn removexattr(&self, _: &Context, node: u64, name: &CStr) -> Result<()> {
        Ok(self.remove_xattr(node, name)?)
    }
}
