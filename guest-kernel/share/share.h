/* SPDX-License-Identifier: GPL-2.0-only OR Apache-2.0 */
/*
 * What runtier's guests add to virtio-fs, so that shared files behave as local ones.
 * It wraps the operations of FUSE, and leaves every other FUSE mount alone.
 */
#ifndef RUNTIER_SHARE_H
#define RUNTIER_SHARE_H

#include "../fuse_i.h"

#include <linux/interrupt.h>
#include <linux/mutex.h>

/* The requests beyond FUSE. vmm/fs/src/extensions.rs answers them. */
enum share_opcode {
	SHARE_REVALIDATE = 0x7000,
	SHARE_WATCH,
	SHARE_UNWATCH,
	SHARE_EVENTS,
	SHARE_CLOCK,
};

/* The i_private of each shared file and directory. */
struct share_inode {
	/* Held while the guest's byte-range locks and the host's differ. */
	struct mutex locking;
	/* The host has the whole file locked for the sake of a shared mapping. */
	bool is_claimed;
	/* The epochs in which its attributes and its pages were last known to be current. */
	unsigned int attributes_epoch;
	unsigned int pages_epoch;
	/* The change time at which it had no access ACL. */
	struct timespec64 without_acl;
	/* Of a directory: until when its entries' attributes hold, and the run of stat calls in it. */
	u64 listed_until;
	u64 names_only_until;
	u64 last_stat;
	u64 last_stat_time;
	unsigned int stats;
};

static inline struct share_inode *share_inode(struct inode *inode)
{
	return inode->i_private;
}

/* Either buffer may be left out. No signal ends the request, not even at exit. */
static inline int share_request(struct fuse_mount *mount, u64 node, u32 opcode,
				const void *in, size_t in_size, void *out, size_t out_size)
{
	struct fuse_args args = {
		.opcode = opcode,
		.nodeid = node,
		.force = true,
		.nocreds = true,
		.in_numargs = !!in,
		.in_args[0] = { .size = in_size, .value = in },
		.out_numargs = !!out,
		.out_args[0] = { .size = out_size, .value = out },
	};

	return fuse_simple_request(mount, &args);
}

/* cache.c */
unsigned int share_epoch(struct super_block *sb);
void share_begin_epoch(struct super_block *sb);
void share_expire_attributes(struct inode *inode);
void share_expire(struct inode *inode);
void share_refresh_attributes(struct inode *inode);
int share_refresh_pages(struct inode *inode);
void share_refresh_all(struct fuse_conn *connection);
void share_write_back(struct inode *inode);

/* clock.c */
void share_follow_clock(struct fuse_mount *mount);
void share_check_clock(const struct timespec64 *changed);

/* events.c */
int share_listen(struct fuse_mount *mount);
void share_forget_watch(struct inode *inode);

/* listing.c */
int share_list(struct file *file, struct dir_context *context);
void share_end_listing(struct file *file);
int share_fetch_attributes(const struct path *directory, int limit);

/* locks.c */
int share_lock(struct file *file, int command, struct file_lock *lock);
int share_flock(struct file *file, int command, struct file_lock *lock);
int share_claim(struct file *file);
void share_drop_unused_claim(struct file *file);

/* files.c and inodes.c */
void share_wrap_file_operations(struct inode *inode);
void share_wrap_inode_operations(struct inode *inode);

/* The build renames five calls to these. Each then makes the call that it stands for. */
void share_init_file_inode(struct inode *inode, unsigned int flags);
void share_init_dir(struct inode *inode);
int share_path_notify(const struct path *path, u64 mask, unsigned int kind);
int share_need_killpriv(struct dentry *entry);
int share_request_irq(unsigned int line, irq_handler_t handler, irq_handler_t thread,
		      unsigned long flags, const char *name, void *owner);

/* mount.c */
extern bool share_is_enabled;
bool share_holds(struct super_block *sb);

/* statahead.c */
bool share_wants_attributes(struct inode *directory);
void share_note_stat(const struct path *path);

#endif
