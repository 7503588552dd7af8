// SPDX-License-Identifier: GPL-2.0-only OR Apache-2.0
/* The operations on open files and on their mappings. */
#include "share.h"

#include <linux/mm.h>
#include <linux/once.h>

static const struct file_operations *fuse_file_ops, *fuse_directory_ops;
static const struct vm_operations_struct *fuse_mapping_ops;
static struct file_operations file_ops, directory_ops;
static struct vm_operations_struct mapping_ops;

static bool writes_to_file(unsigned long flags)
{
	return (flags & (VM_SHARED | VM_WRITE)) == (VM_SHARED | VM_WRITE);
}

static void close_mapping(struct vm_area_struct *area)
{
	fuse_mapping_ops->close(area);
	share_drop_unused_claim(area->vm_file);
}

static int protect_mapping(struct vm_area_struct *area, unsigned long start, unsigned long end,
			   unsigned long flags)
{
	return writes_to_file(flags) ? share_claim(area->vm_file) : 0;
}

static void copy_mapping_ops(const struct vm_operations_struct *original)
{
	fuse_mapping_ops = original;
	mapping_ops = *original;
	mapping_ops.close = close_mapping;
	mapping_ops.mprotect = protect_mapping;
}

static int map_file(struct file *file, struct vm_area_struct *area)
{
	int error = writes_to_file(area->vm_flags) ? share_claim(file) : 0;

	error = error ?: share_refresh_pages(file_inode(file)) ?: fuse_file_ops->mmap(file, area);
	if (error)
		return error;
	DO_ONCE_SLEEPABLE(copy_mapping_ops, area->vm_ops);
	area->vm_ops = &mapping_ops;
	return 0;
}

static int open_file(struct inode *inode, struct file *file)
{
	unsigned int epoch = share_epoch(inode->i_sb);
	int error = fuse_file_ops->open(inode, file);

	/* The server checks the pages at each open. */
	if (!error)
		WRITE_ONCE(share_inode(inode)->pages_epoch, epoch);
	return error;
}

static int release_file(struct inode *inode, struct file *file)
{
	share_drop_unused_claim(file);
	return fuse_file_ops->release(inode, file);
}

static ssize_t read_file(struct kiocb *call, struct iov_iter *to)
{
	return share_refresh_pages(file_inode(call->ki_filp)) ?: fuse_file_ops->read_iter(call, to);
}

static ssize_t write_file(struct kiocb *call, struct iov_iter *from)
{
	return share_refresh_pages(file_inode(call->ki_filp)) ?:
		       fuse_file_ops->write_iter(call, from);
}

static ssize_t splice_from_file(struct file *file, loff_t *at, struct pipe_inode_info *pipe,
				size_t length, unsigned int flags)
{
	return share_refresh_pages(file_inode(file)) ?:
		       fuse_file_ops->splice_read(file, at, pipe, length, flags);
}

static loff_t seek_file(struct file *file, loff_t offset, int whence)
{
	/* The host finds the holes, and would take an unwritten page for one. */
	if (whence == SEEK_DATA || whence == SEEK_HOLE)
		share_write_back(file_inode(file));
	share_refresh_attributes(file_inode(file));
	return fuse_file_ops->llseek(file, offset, whence);
}

static void copy_file_ops(const struct file_operations *original)
{
	fuse_file_ops = original;
	file_ops = *original;
	file_ops.open = open_file;
	file_ops.release = release_file;
	file_ops.read_iter = read_file;
	file_ops.write_iter = write_file;
	file_ops.splice_read = splice_from_file;
	file_ops.llseek = seek_file;
	file_ops.mmap = map_file;
	file_ops.lock = share_lock;
	file_ops.flock = share_flock;
}

static int release_directory(struct inode *inode, struct file *file)
{
	share_end_listing(file);
	return fuse_directory_ops->release(inode, file);
}

static void copy_directory_ops(const struct file_operations *original)
{
	fuse_directory_ops = original;
	directory_ops = *original;
	directory_ops.iterate_shared = share_list;
	directory_ops.release = release_directory;
	directory_ops.flock = share_flock;
}

void share_wrap_file_operations(struct inode *inode)
{
	if (S_ISDIR(inode->i_mode)) {
		DO_ONCE_SLEEPABLE(copy_directory_ops, inode->i_fop);
		inode->i_fop = &directory_ops;
	} else {
		DO_ONCE_SLEEPABLE(copy_file_ops, inode->i_fop);
		inode->i_fop = &file_ops;
	}
}
