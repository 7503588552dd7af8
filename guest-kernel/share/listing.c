// SPDX-License-Identifier: GPL-2.0-only OR Apache-2.0
/*
 * Reads directories in fewer requests than FUSE, which asks for one page at a time, drops what
 * the caller has no room for, and needs an empty reply to see the end.
 */
#include "share.h"

#include <linux/slab.h>

/* For the functions that enter a listed name into the cache. The compiler drops the others. */
static int __maybe_unused unused_readdir(struct file *file, struct dir_context *context);
#define fuse_readdir unused_readdir
#include "../readdir.c"

/* With its header, four pages. The server fills this much, unless the directory ends first. */
#define REPLY_BYTES 16000
#define LONGEST_ENTRY (FUSE_NAME_OFFSET_DIRENTPLUS + 1024)

struct reply {
	/* The offset in the directory of the entry at `at`. */
	loff_t offset;
	unsigned int at, length;
	/* The bytes before each entry's struct fuse_dirent. */
	unsigned int attributes;
	bool is_last;
	char bytes[REPLY_BYTES] __aligned(8);
};

static struct fuse_dirent *next_entry(struct reply *reply)
{
	return reply->at < reply->length ? (void *)&reply->bytes[reply->at + reply->attributes] : NULL;
}

static void skip(struct reply *reply, const struct fuse_dirent *entry)
{
	reply->at += reply->attributes + FUSE_DIRENT_SIZE(entry);
	reply->offset = entry->off;
}

static int request(struct file *file, u64 handle, struct reply *reply, u32 size)
{
	struct fuse_read_in in = { .fh = handle, .offset = reply->offset, .size = size };
	struct fuse_args args = {
		.opcode = reply->attributes ? FUSE_READDIRPLUS : FUSE_READDIR,
		.nodeid = get_node_id(file_inode(file)),
		.in_numargs = 1,
		.in_args[0] = { .size = sizeof(in), .value = &in },
		.out_argvar = true,
		.out_numargs = 1,
		.out_args[0] = { .size = size, .value = reply->bytes },
	};
	ssize_t length = fuse_simple_request(get_fuse_mount(file_inode(file)), &args);

	reply->at = 0;
	reply->length = max_t(ssize_t, length, 0);
	reply->is_last = length >= 0 && size - length >= LONGEST_ENTRY;
	return min_t(ssize_t, length, 0);
}

/* Fills `reply` from its offset on. Returns how many entries came with attributes. */
static int fetch(struct file *file, u64 handle, struct reply *reply, bool with_attributes)
{
	struct fuse_conn *connection = get_fuse_conn(file_inode(file));
	u64 version = fuse_get_attr_version(connection);
#ifdef SHARE_COUNTS_EVICTIONS
	u64 evictions = fuse_get_evict_ctr(connection);
#define VERSIONS version, evictions
#else
#define VERSIONS version
#endif
	struct fuse_direntplus *entry;
	int error, count = 0;

	reply->attributes = with_attributes ? sizeof(struct fuse_entry_out) : 0;
	error = request(file, handle, reply, REPLY_BYTES);
	/* virtio-fs cannot wait for adjacent pages. */
	if (error == -ENOMEM)
		error = request(file, handle, reply, PAGE_SIZE - 64);
	for (size_t at = 0; with_attributes && at < reply->length; at += FUSE_DIRENTPLUS_SIZE(entry)) {
		entry = (void *)&reply->bytes[at];
		if (fuse_direntplus_link(file, entry, VERSIONS))
			fuse_force_forget(file, entry->entry_out.nodeid);
		count++;
	}
	return error ?: count;
}

/* One request, with no handle, for each hundred entries. */
int share_fetch_attributes(const struct path *directory, int limit)
{
	struct inode *inode = d_inode(directory->dentry);
	struct file unopened = { .f_path = *directory, .f_inode = inode };
	struct reply *reply = kvmalloc(sizeof(*reply), GFP_KERNEL_ACCOUNT);
	struct fuse_dirent *entry;
	int total = 0, count;

	if (!reply)
		return 0;
	reply->offset = 0;
	inode_lock_shared(inode);
	while (!IS_DEADDIR(inode) && total < limit && (count = fetch(&unopened, 0, reply, true)) > 0) {
		total += count;
		if (reply->is_last)
			break;
		while ((entry = next_entry(reply)))
			skip(reply, entry);
	}
	inode_unlock_shared(inode);
	kvfree(reply);
	return total;
}

/* This field is for FUSE's cache of listings, which the server never turns on. */
static struct reply **reply_of(struct file *file)
{
	return (struct reply **)&((struct fuse_file *)file->private_data)->readdir.version;
}

int share_list(struct file *file, struct dir_context *context)
{
	struct fuse_file *open = file->private_data;
	struct inode *inode = file_inode(file);
	struct reply *reply = *reply_of(file);
	struct fuse_dirent *entry;
	int result;

	if (fuse_is_bad(inode))
		return -EIO;
	if (!reply) {
		reply = *reply_of(file) = kvmalloc(sizeof(*reply), GFP_KERNEL_ACCOUNT);
		if (!reply)
			return -ENOMEM;
		reply->offset = -1;
	}
	/* A rewind has to show what is there now. */
	if (!context->pos || context->pos != reply->offset || (!next_entry(reply) && !reply->is_last)) {
		reply->offset = context->pos;
		result = fetch(file, open->fh, reply,
			       fuse_use_readdirplus(inode, context) && share_wants_attributes(inode));
		fuse_invalidate_atime(inode);
		if (result < 0)
			return result;
	}
	while ((entry = next_entry(reply)) &&
	       dir_emit(context, entry->name, entry->namelen, entry->ino, entry->type)) {
		skip(reply, entry);
		context->pos = reply->offset;
	}
	return 0;
}

void share_end_listing(struct file *file)
{
	kvfree(*reply_of(file));
}
