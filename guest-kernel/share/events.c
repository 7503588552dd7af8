// SPDX-License-Identifier: GPL-2.0-only OR Apache-2.0
/*
 * Reports the host's changes to inotify. The host watches what is watched here, and a thread
 * keeps one request open, which the host answers when something has happened.
 */
#include "share.h"

#include "../../notify/fsnotify.h"

#include <linux/fsnotify.h>
#include <linux/kthread.h>
#include <linux/security.h>
#include <linux/xarray.h>

#define REPLY_BYTES 8192
#define NAME_EVENTS (FS_CREATE | FS_DELETE | FS_MOVED_FROM | FS_MOVED_TO)

/* With no bits in its mask, it asks for a look at the clock. */
struct event {
	u64 node;
	u32 mask;
	u32 cookie;
	/* Of the name, with the zeros that end it and align the next event. */
	u64 length;
	char name[];
};

/* The nodes that the host watches. It stops by itself when one is forgotten. */
static DEFINE_XARRAY(watched);

static struct inode *find_inode(struct fuse_conn *connection, u64 node)
{
	lockdep_assert_held(&connection->killsb);
	return fuse_ilookup(connection, node, NULL);
}

static int ask(struct inode *inode, u32 opcode)
{
	return share_request(get_fuse_mount(inode), get_node_id(inode), opcode, NULL, 0, NULL, 0);
}

static void for_each_watched(struct fuse_conn *connection, void (*visit)(struct inode *))
{
	unsigned long node;
	void *entry;

	down_read(&connection->killsb);
	xa_for_each(&watched, node, entry) {
		struct inode *inode = find_inode(connection, node);

		if (inode)
			visit(inode);
		iput(inode);
	}
	up_read(&connection->killsb);
}

/* The entry holds when the watch was asked for. Its mark comes a moment later. */
static void unwatch_if_unused(struct inode *inode)
{
	void *entry = xa_load(&watched, get_node_id(inode));

	if (!entry || READ_ONCE(inode->i_fsnotify_mask) ||
	    ktime_get_seconds() < xa_to_value(entry) + 2)
		return;
	ask(inode, SHARE_UNWATCH);
	/* It may have been asked for again meanwhile. */
	if (xa_cmpxchg(&watched, get_node_id(inode), entry, NULL, GFP_KERNEL) != entry)
		ask(inode, SHARE_WATCH);
}

void share_forget_watch(struct inode *inode)
{
	/* A mount point has the same node as the root of the mount on it. */
	if (!IS_AUTOMOUNT(inode))
		xa_erase(&watched, get_node_id(inode));
}

int share_path_notify(const struct path *path, u64 mask, unsigned int kind)
{
	struct inode *inode = d_inode(path->dentry);
	int error = security_path_notify(path, mask, kind);

	if (error || !share_holds(inode->i_sb))
		return error;
	error = xa_err(xa_store(&watched, get_node_id(inode), xa_mk_value(ktime_get_seconds()),
				GFP_KERNEL_ACCOUNT));
	error = error ?: ask(inode, SHARE_WATCH);
	if (error == -ENOSPC) {
		for_each_watched(get_fuse_conn(inode), unwatch_if_unused);
		error = ask(inode, SHARE_WATCH);
	}
	/* inotify_add_watch does not look a path up again. */
	return error == -ESTALE ? -ENOENT : error;
}

static void report_overflow(struct inode *inode)
{
	int reading = srcu_read_lock(&fsnotify_mark_srcu);
	struct fsnotify_mark_connector *marks;
	struct fsnotify_mark *mark;

	marks = srcu_dereference(inode->i_fsnotify_marks, &fsnotify_mark_srcu);
	if (marks) {
		hlist_for_each_entry_srcu(mark, &marks->list, obj_list, true) {
			if (mark->group && mark->group->overflow_event)
				fsnotify_queue_overflow(mark->group);
		}
	}
	srcu_read_unlock(&fsnotify_mark_srcu, reading);
	share_begin_epoch(inode->i_sb);
}

/* Whoever gets an event will look at the file, and must not find it as it was. */
static void expire_entry(struct inode *directory, struct qstr *name, u32 mask)
{
	struct dentry *parent = d_find_alias(directory), *entry;
	struct inode *inode;

	if (!parent)
		return;
	entry = d_hash_and_lookup(parent, name);
	dput(parent);
	if (IS_ERR_OR_NULL(entry))
		return;
	inode = d_inode(entry);
	if (inode)
		share_expire(inode);
	if (mask & NAME_EVENTS)
		fuse_invalidate_entry_cache(entry);
	/* The host would say so only once the server had closed the directory. */
	if (inode && S_ISDIR(inode->i_mode) && mask & FS_DELETE && mask & FS_ISDIR)
		fsnotify_inoderemove(inode);
	dput(entry);
}

static void expire_names_of(struct inode *inode)
{
	struct dentry *entry = d_find_alias(inode);

	if (entry)
		fuse_invalidate_entry_cache(entry);
	dput(entry);
}

/* The host reports to those who watch the entry itself. So `unwatched` stands in for it. */
static void report_entry(struct inode *directory, struct qstr *name, const struct event *event,
			 struct inode *unwatched)
{
	expire_entry(directory, name, event->mask);
	if (event->mask & NAME_EVENTS)
		fsnotify(event->mask, directory, FSNOTIFY_EVENT_INODE, directory, name, NULL,
			 event->cookie);
	else
		fsnotify(event->mask | FS_EVENT_ON_CHILD, directory, FSNOTIFY_EVENT_INODE,
			 directory, name, unwatched, 0);
}

static void report(struct fuse_mount *mount, struct inode *inode, const struct event *event)
{
	struct qstr name = QSTR_INIT(event->name, strnlen(event->name, event->length));

	if (!name.len || event->mask & NAME_EVENTS)
		share_expire(inode);
	if (name.len) {
		report_entry(inode, &name, event, d_inode(mount->sb->s_root));
	} else if (event->mask & FS_DELETE_SELF) {
		expire_names_of(inode);
		fsnotify_inoderemove(inode);
	} else {
		expire_names_of(inode);
		fsnotify_inode(inode, event->mask);
	}
	unwatch_if_unused(inode);
}

static void act_on(struct fuse_mount *mount, const struct event *event)
{
	struct inode *inode;

	if (!event->mask) {
		share_follow_clock(mount);
	} else if (event->mask & FS_Q_OVERFLOW) {
		for_each_watched(mount->fc, report_overflow);
	} else {
		down_read(&mount->fc->killsb);
		inode = find_inode(mount->fc, event->node);
		if (inode)
			report(mount, inode, event);
		iput(inode);
		up_read(&mount->fc->killsb);
	}
}

static int listen(void *mount)
{
	static u8 reply[REPLY_BYTES] __aligned(8);

	for (;;) {
		struct fuse_args args = {
			.opcode = SHARE_EVENTS,
			.nodeid = FUSE_ROOT_ID,
			.out_argvar = true,
			.out_numargs = 1,
			.out_args[0] = { .size = sizeof(reply), .value = reply },
		};
		ssize_t length = fuse_simple_request(mount, &args);
		const struct event *event;

		if (length < 0)
			schedule_timeout_interruptible(HZ);
		for (ssize_t at = 0; at < length; at += sizeof(*event) + event->length) {
			event = (const struct event *)&reply[at];
			act_on(mount, event);
		}
	}
	return 0;
}

/* Nobody saw what changed meanwhile. A file that the copy lacks is as good as removed. */
static void watch_again(struct inode *inode)
{
	if (ask(inode, SHARE_WATCH))
		fsnotify_inoderemove(inode);
	else
		report_overflow(inode);
}

/* A restored guest has a new server, which watches nothing yet. */
int share_listen(struct fuse_mount *mount)
{
	static struct task_struct *listener;

	for_each_watched(mount->fc, watch_again);
	if (IS_ERR_OR_NULL(listener))
		listener = kthread_run(listen, mount, "share-events");
	return PTR_ERR_OR_ZERO(listener);
}
