// SPDX-License-Identifier: GPL-2.0-only OR Apache-2.0
/* Takes over the share's superblocks and inodes as FUSE makes them. */
#include "share.h"

#include <linux/moduleparam.h>
#include <linux/once.h>
#include <linux/slab.h>

static const struct super_operations *fuse_ops;
static struct super_operations ops;
/* The first mount, which the agent makes and never removes. */
static struct fuse_mount *top;

/* runtier's VMM sets this. Under any other, the kernel is plain Linux. */
bool share_is_enabled;
module_param_named(share, share_is_enabled, bool, 0);

bool share_holds(struct super_block *sb)
{
	return sb->s_op == &ops;
}

static void evict(struct inode *inode)
{
	share_forget_watch(inode);
	fuse_ops->evict_inode(inode);
	kfree(share_inode(inode));
	inode->i_private = NULL;
}

/* An unmount syncs too, but the end of a container is no reason to flush the host's disks. */
static int sync_unless_unmounting(struct super_block *sb, int wait)
{
	return atomic_read(&sb->s_active) ? fuse_ops->sync_fs(sb, wait) : 0;
}

static void adopt_first(struct super_block *sb)
{
	top = get_fuse_mount_super(sb);
	fuse_ops = sb->s_op;
	ops = *fuse_ops;
	ops.evict_inode = evict;
	ops.sync_fs = sync_unless_unmounting;
}

static void adopt(struct inode *inode)
{
	struct super_block *sb = inode->i_sb;
	struct share_inode *own;

	/* Only virtio-fs has submounts. */
	if (!share_is_enabled || !get_fuse_conn(inode)->auto_submounts)
		return;
	if (!share_holds(sb)) {
		DO_ONCE_SLEEPABLE(adopt_first, sb);
		sb->s_op = &ops;
		/* FUSE sets these on the first superblock alone, and each volume has its own. */
		sb->s_flags |= SB_POSIXACL | SB_NOSEC;
	}
	own = kzalloc(sizeof(*own), GFP_KERNEL_ACCOUNT | __GFP_NOFAIL);
	mutex_init(&own->locking);
	own->attributes_epoch = own->pages_epoch = share_epoch(sb);
	own->without_acl.tv_nsec = -1;
	inode->i_private = own;
	share_wrap_inode_operations(inode);
	share_wrap_file_operations(inode);
}

void share_init_file_inode(struct inode *inode, unsigned int flags)
{
	fuse_init_file_inode(inode, flags);
	adopt(inode);
}

void share_init_dir(struct inode *inode)
{
	fuse_init_dir(inode);
	adopt(inode);
}

/* The agent writes to this once the share is mounted, and again in each restored guest. */
static int catch_up(const char *value, const struct kernel_param *parameter)
{
	if (!top)
		return -ENODEV;
	share_follow_clock(top);
	share_refresh_all(top->fc);
	return share_listen(top);
}

module_param_call(catch_up, catch_up, NULL, NULL, 0200);
