// SPDX-License-Identifier: GPL-2.0-only OR Apache-2.0
/*
 * git and make call stat on file after file, and each is a request. After a few in one directory,
 * one listing fetches the attributes of all.
 */
#include "share.h"

#include <linux/mount.h>
#include <linux/slab.h>
#include <linux/task_work.h>

#define STATS_BEFORE_LISTING 3
#define MAX_ENTRIES 1024
/* For so long after fetching ahead, a listing brings only names. */
#define NAMES_ONLY_SECONDS 5

struct listing {
	struct callback_head work;
	struct path directory;
};

/* As long as the server lets attributes be cached. */
static void note_listing(struct share_inode *directory)
{
	/* One that is too large to fetch ahead stays so. */
	if (READ_ONCE(directory->listed_until) != U64_MAX)
		WRITE_ONCE(directory->listed_until, get_jiffies_64() + HZ);
	WRITE_ONCE(directory->stats, 0);
}

/* Whoever has just looked at the files, and now lists them, is looking for new names. */
bool share_wants_attributes(struct inode *directory)
{
	if (get_jiffies_64() < READ_ONCE(share_inode(directory)->names_only_until))
		return false;
	note_listing(share_inode(directory));
	return true;
}

static void list(struct callback_head *work)
{
	struct listing *listing = container_of(work, struct listing, work);
	struct share_inode *directory = share_inode(d_inode(listing->directory.dentry));

	if (share_fetch_attributes(&listing->directory, MAX_ENTRIES) >= MAX_ENTRIES)
		WRITE_ONCE(directory->listed_until, U64_MAX);
	else
		WRITE_ONCE(directory->names_only_until, get_jiffies_64() + NAMES_ONLY_SECONDS * HZ);
	path_put(&listing->directory);
	kfree(listing);
}

/* On the way out of the system call, when the caller holds no lock. */
static void list_later(struct vfsmount *mount, struct dentry *directory)
{
	struct listing *listing = kzalloc(sizeof(*listing), GFP_KERNEL_ACCOUNT);

	if (!listing)
		return;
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
			note_listing(directory);
			list_later(path->mnt, parent);
		}
	}
	dput(parent);
}
