// SPDX-License-Identifier: GPL-2.0-only OR Apache-2.0
/* The operations on attributes and names. */
#include "share.h"

#include <linux/once.h>
#include <linux/posix_acl.h>
#include <linux/security.h>

#define PERMISSIONS (STATX_MODE | STATX_UID | STATX_GID)
/* Two changes this close together may get one timestamp on the coarsest file systems. */
#define TIMESTAMP_STEP_SECONDS 2

/* FUSE has the same functions for the attributes of both kinds. */
static const struct inode_operations *fuse_ops, *fuse_directory_ops;
static struct inode_operations file_ops, directory_ops;

static int get_attributes(struct mnt_idmap *idmap, const struct path *path, struct kstat *status,
			  u32 wanted, unsigned int flags)
{
	struct inode *inode = d_inode(path->dentry);
	int error;

	/* An archiver takes a file without blocks for one large hole. */
	if (wanted & FUSE_STATX_MODIFY && !(flags & AT_STATX_DONT_SYNC))
		share_write_back(inode);
	share_refresh_attributes(inode);
	error = fuse_ops->getattr(idmap, path, status, wanted, flags);
	if (error)
		return error;
	share_check_clock(&status->ctime);
	share_note_stat(path);
	return 0;
}

static int set_attributes(struct mnt_idmap *idmap, struct dentry *entry, struct iattr *new)
{
	/* Pages that were written later would change the time again. */
	if (new->ia_valid & ATTR_MTIME_SET)
		share_write_back(d_inode(entry));
	return fuse_ops->setattr(idmap, entry, new);
}

/* FUSE asks again every second. Few files have an ACL, and none gets one without a change. */
static struct posix_acl *get_acl_of(struct inode *inode, int type, bool may_not_sleep)
{
	struct timespec64 changed = inode_get_ctime(inode);
	struct posix_acl *acl;

	if (may_not_sleep || type != ACL_TYPE_ACCESS)
		return fuse_ops->get_inode_acl(inode, type, may_not_sleep);
	if (timespec64_equal(&share_inode(inode)->without_acl, &changed))
		return NULL;
	acl = fuse_ops->get_inode_acl(inode, type, false);
	if (!acl && changed.tv_sec < ktime_get_real_seconds() - TIMESTAMP_STEP_SECONDS)
		share_inode(inode)->without_acl = changed;
	return acl;
}

static int set_acl_of(struct mnt_idmap *idmap, struct dentry *entry, struct posix_acl *acl,
		      int type)
{
	struct inode *inode = d_inode(entry);
	struct iattr new = { .ia_valid = ATTR_MODE };
	struct posix_acl *needed = acl;
	int error = 0;

	/* The host would keep a set-group-id bit that the caller has no right to. */
	if (acl && type == ACL_TYPE_ACCESS && inode->i_mode & S_ISGID) {
		error = posix_acl_update_mode(idmap, inode, &new.ia_mode, &needed);
		if (!error && !(new.ia_mode & S_ISGID))
			error = fuse_ops->setattr(idmap, entry, &new);
	}
	error = error ?: fuse_ops->set_acl(idmap, entry, acl, type);
	share_inode(inode)->without_acl.tv_nsec = -1;
	share_expire_attributes(inode);
	return error;
}

/* FUSE doubts all of a directory's attributes after each new or removed name. */
static int check_directory_access(struct mnt_idmap *idmap, struct inode *inode, int access)
{
	struct fuse_inode *directory = get_fuse_inode(inode);

	if (READ_ONCE(directory->inval_mask) & PERMISSIONS &&
	    time_before64(get_jiffies_64(), READ_ONCE(directory->i_time)))
		set_mask_bits(&directory->inval_mask, PERMISSIONS, 0);
	return fuse_directory_ops->permission(idmap, inode, access);
}

static int open_entry(struct inode *directory, struct dentry *entry, struct file *file,
		      unsigned int flags, umode_t mode)
{
	/* The host refuses a name that is taken, so there is no need to look first. */
	if (flags & O_CREAT && flags & O_EXCL && d_in_lookup(entry))
		d_add(entry, NULL);
	return fuse_directory_ops->atomic_open(directory, entry, file, flags, mode);
}

/* The host removes a file's capabilities by itself when it is written or given away. */
int share_need_killpriv(struct dentry *entry)
{
	return share_holds(entry->d_sb) ? 0 : security_inode_need_killpriv(entry);
}

static void copy_ops(struct inode_operations *copy, const struct inode_operations *original)
{
	fuse_ops = original;
	*copy = *original;
	copy->getattr = get_attributes;
	copy->setattr = set_attributes;
	copy->get_inode_acl = get_acl_of;
	copy->set_acl = set_acl_of;
}

static void copy_directory_ops(const struct inode_operations *original)
{
	fuse_directory_ops = original;
	copy_ops(&directory_ops, original);
	directory_ops.permission = check_directory_access;
	directory_ops.atomic_open = open_entry;
}

void share_wrap_inode_operations(struct inode *inode)
{
	if (S_ISDIR(inode->i_mode)) {
		DO_ONCE_SLEEPABLE(copy_directory_ops, inode->i_op);
		inode->i_op = &directory_ops;
	} else {
		DO_ONCE_SLEEPABLE(copy_ops, &file_ops, inode->i_op);
		inode->i_op = &file_ops;
	}
}
