// SPDX-License-Identifier: GPL-2.0-only OR Apache-2.0
/*
 * When cached attributes and pages have to be checked with the host.
 *
 * Whoever takes a lock expects to see all that its last holder wrote, in any file. So each lock
 * begins a new epoch for its file system, and what was cached in an earlier one is checked when
 * it is next used.
 */
#include "share.h"

#include <linux/pagemap.h>

/* File systems that share a counter only check more often than they need to. */
static atomic_t epochs[64];

static atomic_t *epoch_of(struct super_block *sb)
{
	return &epochs[MINOR(sb->s_dev) % ARRAY_SIZE(epochs)];
}

unsigned int share_epoch(struct super_block *sb)
{
	return atomic_read(epoch_of(sb));
}

void share_begin_epoch(struct super_block *sb)
{
	atomic_inc(epoch_of(sb));
}

void share_expire_attributes(struct inode *inode)
{
	WRITE_ONCE(get_fuse_inode(inode)->i_time, 0);
	fuse_invalidate_attr(inode);
}

/* For an inode that the host is known to have changed. */
void share_expire(struct inode *inode)
{
	share_expire_attributes(inode);
	if (share_inode(inode))
		WRITE_ONCE(share_inode(inode)->pages_epoch, share_epoch(inode->i_sb) - 1);
}

void share_refresh_attributes(struct inode *inode)
{
	unsigned int epoch = share_epoch(inode->i_sb);

	if (READ_ONCE(share_inode(inode)->attributes_epoch) == epoch)
		return;
	share_expire_attributes(inode);
	WRITE_ONCE(share_inode(inode)->attributes_epoch, epoch);
}

int share_refresh_pages(struct inode *inode)
{
	struct share_inode *own = share_inode(inode);
	unsigned int epoch = share_epoch(inode->i_sb);
	u64 has_changed;
	int error;

	if (READ_ONCE(own->pages_epoch) == epoch)
		return 0;
	error = share_request(get_fuse_mount(inode), get_node_id(inode), SHARE_REVALIDATE,
			      NULL, 0, &has_changed, sizeof(has_changed));
	if (!error && has_changed) {
		share_expire_attributes(inode);
		invalidate_inode_pages2(inode->i_mapping);
		error = fuse_update_attributes(inode, NULL, STATX_SIZE);
	}
	if (error)
		return error;
	/* Only now, or another reader would go ahead on the old pages. */
	WRITE_ONCE(own->attributes_epoch, epoch);
	WRITE_ONCE(own->pages_epoch, epoch);
	return 0;
}

/* A mapping is read without a system call, so it cannot wait for its next use. */
static void refresh_mapped(struct super_block *sb)
{
	struct inode *inode, *held = NULL;

	spin_lock(&sb->s_inode_list_lock);
	list_for_each_entry(inode, &sb->s_inodes, i_sb_list) {
		if (!S_ISREG(inode->i_mode) || !mapping_mapped(inode->i_mapping) || !igrab(inode))
			continue;
		/* The reference keeps our place in the list. */
		spin_unlock(&sb->s_inode_list_lock);
		iput(held);
		held = inode;
		share_refresh_pages(inode);
		spin_lock(&sb->s_inode_list_lock);
	}
	spin_unlock(&sb->s_inode_list_lock);
	iput(held);
}

void share_refresh_all(struct fuse_conn *connection)
{
	struct fuse_mount *mount;

	down_read(&connection->killsb);
	list_for_each_entry(mount, &connection->mounts, fc_entry) {
		if (!mount->sb)
			continue;
		share_begin_epoch(mount->sb);
		refresh_mapped(mount->sb);
	}
	up_read(&connection->killsb);
}

static bool is_writing(struct fuse_inode *file)
{
	bool writing;

	spin_lock(&file->lock);
	writing = !list_empty(&file->queued_writes) ||
		  (file->writectr != 0 && file->writectr != FUSE_NOWRITE);
	spin_unlock(&file->lock);
	return writing;
}

/* Gives the host what was written through mappings. Errors are left for fsync and close. */
void share_write_back(struct inode *inode)
{
	struct fuse_inode *file = get_fuse_inode(inode);
	struct address_space *mapping = inode->i_mapping;

	if (!S_ISREG(inode->i_mode))
		return;
	if (!mapping_tagged(mapping, PAGECACHE_TAG_DIRTY) &&
	    !mapping_tagged(mapping, PAGECACHE_TAG_WRITEBACK) && !is_writing(file))
		return;
	filemap_fdatawrite(mapping);
	filemap_fdatawait_keep_errors(mapping);
	/* FUSE counts a page as written once it has copied it. */
	wait_event(file->page_waitq, !is_writing(file));
	fuse_invalidate_attr_mask(inode, FUSE_STATX_MODIFY);
}
