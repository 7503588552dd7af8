// SPDX-License-Identifier: GPL-2.0-only OR Apache-2.0
/*
 * Locks that hold on the host too.
 *
 * The guest settles its own conflicts, and the host holds the union of its locks. FUSE's own way
 * will not do: virtio-fs cannot interrupt a request, so a process that waited in one could be
 * neither signalled nor saved. A process that waits for the host sleeps here, and asks again.
 */
#include "share.h"

#include <linux/delay.h>
#include <linux/filelock.h>
#include <linux/version.h>

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 9, 0)
#define FIELD(name) fl_##name
#else
#define FIELD(name) c.flc_##name
#endif

#define LONGEST_SLEEP_MS 50

static int ask_host(struct file *file, u32 opcode, u32 flags, struct fuse_file_lock *lock)
{
	struct fuse_file *open = file->private_data;
	struct fuse_lk_in in = { .fh = open->fh, .lk = *lock, .lk_flags = flags };

	return share_request(open->fm, open->nodeid, opcode, &in, sizeof(in),
			     opcode == FUSE_GETLK ? lock : NULL, sizeof(*lock));
}

static int set_range(struct file *file, u32 type, loff_t start, loff_t end)
{
	struct fuse_file_lock lock = { .start = start, .end = end, .type = type };

	return ask_host(file, FUSE_SETLK, 0, &lock);
}

/* Returns false if a signal has come. */
static bool sleep_longer(unsigned int *milliseconds)
{
	*milliseconds = min(*milliseconds * 2 + 1, LONGEST_SLEEP_MS);
	msleep_interruptible(*milliseconds);
	return !signal_pending(current);
}

static int acquired(struct inode *inode)
{
	share_begin_epoch(inode->i_sb);
	if (S_ISREG(inode->i_mode) && mapping_mapped(inode->i_mapping))
		share_refresh_pages(inode);
	return 0;
}

/* Says whether the guest has `start` locked, and sets `end` to a byte up to which that holds. */
static bool is_locked_from(struct inode *inode, loff_t start, loff_t *end)
{
	struct file_lock_context *context = locks_inode_context(inode);
	struct file_lock *lock;
	bool locked = false;

	*end = OFFSET_MAX;
	if (!context)
		return false;
	spin_lock(&context->flc_lock);
	list_for_each_entry(lock, &context->flc_posix, FIELD(list)) {
		if (lock->fl_start > start) {
			*end = min(*end, lock->fl_start - 1);
		} else if (lock->fl_end >= start) {
			*end = lock->fl_end;
			locked = true;
			break;
		}
	}
	spin_unlock(&context->flc_lock);
	return locked;
}

/* Has the host let go of those bytes in the range that nobody here has locked. */
static void release_unused(struct file *file, loff_t start, loff_t end)
{
	struct inode *inode = file_inode(file);
	loff_t until;

	if (share_inode(inode)->is_claimed) {
		if (mapping_writably_mapped(inode->i_mapping) ||
		    is_locked_from(inode, 0, &until) || until != OFFSET_MAX)
			return;
		share_write_back(inode);
		share_inode(inode)->is_claimed = false;
		start = 0;
		end = OFFSET_MAX;
	}
	for (;; start = until + 1) {
		if (!is_locked_from(inode, start, &until))
			set_range(file, F_UNLCK, start, min(until, end));
		if (until >= end)
			return;
	}
}

static int lock_here_with(struct file *file, struct file_lock *lock, unsigned int flag)
{
	unsigned int flags = lock->FIELD(flags);
	int error;

	lock->FIELD(flags) |= flag;
	error = posix_lock_file(file, lock, NULL);
	lock->FIELD(flags) = flags;
	return error;
}

static int unlock(struct file *file, struct file_lock *lock)
{
	struct share_inode *own = share_inode(file_inode(file));
	loff_t start = lock->fl_start, end = lock->fl_end;
	int error;

	mutex_lock(&own->locking);
	error = lock_here_with(file, lock, FL_EXISTS);
	if (!error)
		release_unused(file, start, end);
	mutex_unlock(&own->locking);
	return error == -ENOENT ? 0 : error;
}

static int test_lock(struct file *file, struct file_lock *lock)
{
	struct fuse_file_lock found = {
		.start = lock->fl_start,
		.end = lock->fl_end,
		.type = lock->FIELD(type),
	};
	int error;

	posix_test_lock(file, lock);
	if (lock->FIELD(type) != F_UNLCK || found.type == F_UNLCK)
		return 0;
	error = ask_host(file, FUSE_GETLK, 0, &found);
	if (error || found.type == F_UNLCK)
		return error;
	lock->fl_start = found.start;
	lock->fl_end = found.end;
	lock->FIELD(type) = found.type;
	/* As for a holder in another pid namespace. */
	lock->FIELD(pid) = 0;
	return 0;
}

int share_lock(struct file *file, int command, struct file_lock *lock)
{
	struct inode *inode = file_inode(file);
	struct share_inode *own = share_inode(inode);
	loff_t start = lock->fl_start, end = lock->fl_end;
	unsigned int slept = 0;
	bool asks_host;
	int error;

	if (command == F_CANCELLK)
		return 0;
	if (command == F_GETLK)
		return test_lock(file, lock);
	if (lock->FIELD(type) == F_UNLCK)
		return unlock(file, lock);
	for (;;) {
		mutex_lock(&own->locking);
		/* After a conflict here, the caller does the waiting and the deadlock detection. */
		error = lock_here_with(file, lock, FL_ACCESS);
		asks_host = !error && !own->is_claimed;
		if (asks_host)
			error = set_range(file, lock->FIELD(type), start, end);
		if (!error) {
			error = posix_lock_file(file, lock, NULL);
			if (error)
				release_unused(file, start, end);
		}
		mutex_unlock(&own->locking);
		if (!asks_host)
			return error;
		if (error != -EAGAIN || !(lock->FIELD(flags) & FL_SLEEP))
			return error ?: acquired(inode);
		if (!sleep_longer(&slept))
			return -ERESTARTSYS;
	}
}

static int flock_here(struct file *file, struct file_lock *lock)
{
	struct fuse_file_lock none = { .end = OFFSET_MAX, .type = F_UNLCK };
	unsigned int flags = lock->FIELD(flags);
	int error;

	lock->FIELD(flags) &= ~FL_SLEEP;
	error = locks_lock_file_wait(file, lock);
	lock->FIELD(flags) = flags;
	if (!error)
		return 0;
	/* A conversion that meets a conflict has given up the old lock. */
	ask_host(file, FUSE_SETLK, FUSE_LK_FLOCK, &none);
	return flags & FL_SLEEP ? locks_lock_file_wait(file, lock) : error;
}

int share_flock(struct file *file, int command, struct file_lock *lock)
{
	struct fuse_file_lock whole = { .end = OFFSET_MAX, .type = lock->FIELD(type) };
	unsigned int slept = 0;
	int error;

	if (whole.type == F_UNLCK) {
		share_write_back(file_inode(file));
		ask_host(file, FUSE_SETLK, FUSE_LK_FLOCK, &whole);
		return locks_lock_file_wait(file, lock);
	}
	for (;;) {
		error = flock_here(file, lock);
		if (error)
			return error;
		error = ask_host(file, FUSE_SETLK, FUSE_LK_FLOCK, &whole);
		if (!error)
			return acquired(file_inode(file));
		lock->FIELD(type) = F_UNLCK;
		locks_lock_file_wait(file, lock);
		lock->FIELD(type) = whole.type;
		if (error != -EAGAIN || !(lock->FIELD(flags) & FL_SLEEP))
			return error;
		if (!sleep_longer(&slept))
			return -ERESTARTSYS;
	}
}

/*
 * Two kernels cannot share a page, and each would write its own copy over the other's. So a
 * mapping that can be written takes the whole file, and whoever comes second is refused.
 */
int share_claim(struct file *file)
{
	struct inode *inode = file_inode(file);
	struct share_inode *own = share_inode(inode);
	int error = 0;

	mutex_lock(&own->locking);
	if (!own->is_claimed) {
		error = set_range(file, F_WRLCK, 0, OFFSET_MAX);
		own->is_claimed = !error;
		share_begin_epoch(inode->i_sb);
	}
	mutex_unlock(&own->locking);
	/* On a file system without locks, nobody else has one either. */
	return error == -ENOLCK ? 0 : error;
}

void share_drop_unused_claim(struct file *file)
{
	struct share_inode *own = share_inode(file_inode(file));

	if (!READ_ONCE(own->is_claimed))
		return;
	mutex_lock(&own->locking);
	if (own->is_claimed)
		release_unused(file, 0, OFFSET_MAX);
	mutex_unlock(&own->locking);
}
