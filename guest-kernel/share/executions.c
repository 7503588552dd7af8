// SPDX-License-Identifier: GPL-2.0-only OR Apache-2.0
/*
 * Reports each program to the host before its first instruction, for the audit log.
 * The guest keeps no queue, so a snapshot or a crash neither repeats a report nor loses one.
 */
#include "share.h"
#include "arch.h"

#include <linux/binfmts.h>
#include <linux/cgroup.h>
#include <linux/sched/signal.h>

/* vmm/src/devices/executions.rs listens here for the number of a page. */
#define PORT 0x6e0
#define RETRY_MS 10

/* runtime/audit/src/execution.rs reads it. */
struct execution {
	u32 pid;
	u32 parent;
	u32 uid;
	u16 args_length;
	/* The host sets it if it has no room. */
	u16 must_retry;
	char path[496];
	char args[3584];
};
static_assert(sizeof(struct execution) == PAGE_SIZE);

static void describe(struct execution *it, struct linux_binprm *program)
{
	struct mm_struct *memory = current->mm;
	size_t length = min(memory->arg_end - memory->arg_start, sizeof(it->args));
	size_t path_size = strlen(program->filename) + 1;

	it->pid = task_tgid_nr(current);
	it->parent = task_ppid_nr(current);
	it->uid = from_kuid(&init_user_ns, current_uid());
	/* Of a long one, the end has the name. */
	strscpy(it->path, program->filename + path_size - min(path_size, sizeof(it->path)), sizeof(it->path));
	/* It has one thread and has not run, so these are the arguments that it will see. */
	it->args_length = length - copy_from_user(it->args, (void __user *)memory->arg_start, length);
}

void share_finalize_exec(struct linux_binprm *program);

/* The ELF loader's last step, which a script reaches with its interpreter. */
void share_finalize_exec(struct linux_binprm *program)
{
	struct execution *it;

	finalize_exec(program);
	if (!share_is_enabled || is_global_init(current))
		return;
	it = (void *)get_zeroed_page(GFP_KERNEL);
	if (!it) {
		force_sig(SIGKILL);
		return;
	}
	describe(it, program);
	for (;;) {
		mb();
		write_port(PHYS_PFN(virt_to_phys(it)), PORT);
		if (!xchg(&it->must_retry, 0) || fatal_signal_pending(current))
			break;
		/* As in the wait for vfork, so that it does not hold up a pause. */
		cgroup_enter_frozen();
		schedule_timeout_killable(msecs_to_jiffies(RETRY_MS));
		cgroup_leave_frozen(false);
	}
	free_page((unsigned long)it);
}
