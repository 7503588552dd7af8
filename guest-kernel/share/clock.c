// SPDX-License-Identifier: GPL-2.0-only OR Apache-2.0
/*
 * Keeps the guest's clock just ahead of the host's, which stamps the shared files.
 * Were it behind, a new file would come from the future.
 */
#include "share.h"

#include <linux/timekeeping.h>
#include <linux/timex.h>
#include <linux/workqueue.h>

#define SAMPLES 3
/* More than two clocks drift apart between two checks. */
#define LEAD_NS NSEC_PER_MSEC
/* Up to this much is taken back by slowing down, so that time never runs backwards. */
#define LONGEST_SLEW_NS NSEC_PER_SEC

static struct fuse_mount *source;
static u64 next_check;

/* The least by which the guest may be ahead. A slow answer only understates it. */
static int measure_lead(s64 *lead)
{
	*lead = S64_MIN;
	for (int sample = 0; sample < SAMPLES && *lead < 0; sample++) {
		s64 here = ktime_get_real_ns(), there;
		int error = share_request(source, FUSE_ROOT_ID, SHARE_CLOCK, NULL, 0, &there,
					  sizeof(there));

		if (error)
			return error;
		*lead = max(*lead, here - there);
	}
	return 0;
}

static void adjust(struct work_struct *work)
{
	struct __kernel_timex slew = { .modes = ADJ_OFFSET_SINGLESHOT };
	struct __kernel_timex step = { .modes = ADJ_SETOFFSET | ADJ_NANO };
	struct timespec64 offset;
	s64 lead;

	if (measure_lead(&lead))
		return;
	if (lead < 0 || lead > LONGEST_SLEW_NS) {
		offset = ns_to_timespec64(LEAD_NS - lead);
		step.time.tv_sec = offset.tv_sec;
		step.time.tv_usec = offset.tv_nsec;
		do_adjtimex(&step);
	} else if (lead > LEAD_NS) {
		slew.offset = (LEAD_NS - lead) / NSEC_PER_USEC;
	}
	/* This also ends an earlier slew. */
	do_adjtimex(&slew);
	WRITE_ONCE(next_check, get_jiffies_64() + HZ);
}

/* A worker has the right to set the clock, which the caller may lack. */
static DECLARE_WORK(adjusting, adjust);

void share_follow_clock(struct fuse_mount *mount)
{
	source = mount;
	queue_work(system_unbound_wq, &adjusting);
	flush_work(&adjusting);
}

/* A change time ahead of the clock shows drift, or only a file server with a wrong clock. */
void share_check_clock(const struct timespec64 *changed)
{
	if (source && timespec64_to_ns(changed) > ktime_get_real_ns() &&
	    time_after_eq64(get_jiffies_64(), READ_ONCE(next_check)))
		share_follow_clock(source);
}
