// SPDX-License-Identifier: GPL-2.0-only OR Apache-2.0
/*
 * git and make call stat on file after file, and each is a request. After a few in one directory,
 * one listing fetches the attributes of all.
 */
#include "share.h"

#include <linux/file.h>
#include <linux/mount.h>
#include <linux/slab.h>
#include <linux/task_work.h>

#define STATS_BEFORE_LISTING 4
#define MAX_ENTRIES 1024

struct listing {
	struct callback_head work;
	struct dir_context context;
	struct path directory;
	unsigned int entries;
};

/* As long as the server lets attributes be cached. */
void share_note_listing(struct inode *directory)
{
	WRITE_ONCE(share_inode(directory)->listed_until, get_jiffies_64() + HZ);
	WRITE_ONCE(share_inode(directory)->stats, 0);
}

static bool count_entry(struct dir_context *context, const char *name, int length, loff_t offset,
			u64 number, unsigned int type)
{
	struct listing *listing = container_of(context, struct listing, context);

	set_bit(FUSE_I_ADVISE_RDPLUS, &get_fuse_inode(d_inode(listing->directory.dentry))->state);
	return ++listing->entries < MAX_ENTRIES;
}

static void list(struct callback_head *work)
{
	struct listing *listing = container_of(work, struct listing, work);
	int flags = O_RDONLY | O_DIRECTORY | O_NOATIME | __FMODE_NONOTIFY;
	struct file *file = dentry_open(&listing->directory, flags, current_cred());
	unsigned int before;

	if (!IS_ERR(file)) {
		do {
			before = listing->entries;
		} while (!iterate_dir(file, &listing->context) && listing->entries != before &&
			 listing->entries < MAX_ENTRIES);
		if (listing->entries >= MAX_ENTRIES)
			WRITE_ONCE(share_inode(file_inode(file))->listed_until, U64_MAX);
		fput(file);
	}
	path_put(&listing->directory);
	kfree(listing);
}

/* On the way out of the system call, when the caller holds no lock. */
static void list_later(struct vfsmount *mount, struct dentry *directory)
{
	struct listing *listing = kzalloc(sizeof(*listing), GFP_KERNEL_ACCOUNT);

	if (!listing)
		return;
	listing->context.actor = count_entry;
	listing->directory = (struct path){ .mnt = mntget(mount), .dentry = dget(directory) };
	init_task_work(&listing->work, list);
	if (task_work_add(current, &listing->work, TWA_RESUME)) {
		path_put(&listing->directory);
		kfree(listing);
	}
}

/* The fields are only hints, so they have no lock. */
void share_note_stat(const struct path *path)
{
	u64 node = get_node_id(d_inode(path->dentry)), now = get_jiffies_64();
	struct share_inode *directory;
	struct dentry *parent;

	if (path->dentry == path->mnt->mnt_root || current->flags & (PF_KTHREAD | PF_IO_WORKER))
		return;
	parent = dget_parent(path->dentry);
	directory = share_inode(d_inode(parent));
	/* Attributes that are not brand new have cost no request. */
	if (d_is_dir(parent) && now >= directory->listed_until && node != directory->last_stat &&
	    get_fuse_inode(d_inode(path->dentry))->i_time + HZ / 10 >= now + HZ) {
		if (now > directory->last_stat_time + HZ)
			directory->stats = 0;
		directory->last_stat = node;
		directory->last_stat_time = now;
		if (++directory->stats >= STATS_BEFORE_LISTING) {
			share_note_listing(d_inode(parent));
			list_later(path->mnt, parent);
		}
	}
	dput(parent);
}
