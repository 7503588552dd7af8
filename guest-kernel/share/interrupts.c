// SPDX-License-Identifier: GPL-2.0-only OR Apache-2.0
/*
 * virtio-mmio reads and acknowledges a status for each interrupt, which is two exits to the host.
 * The share's device has a line of its own and never changes, so its queues are the only cause.
 */
#include "share.h"

#include <linux/interrupt.h>
#include <linux/virtio.h>
#include <linux/virtio_ids.h>
#include <linux/virtio_ring.h>

/* Queues come and go only while the device is reset, and then it does not interrupt. */
static irqreturn_t serve_queues(int line, void *owner)
{
	struct virtio_device *device = owner;
	struct virtqueue *queue;

	virtio_device_for_each_vq(device, queue)
		vring_interrupt(line, queue);
	return IRQ_HANDLED;
}

int share_request_irq(unsigned int line, irq_handler_t handler, irq_handler_t thread,
		      unsigned long flags, const char *name, void *owner)
{
	/* virtio-mmio's own structure begins with this. */
	struct virtio_device *device = owner;

	if (share_is_enabled && device->id.device == VIRTIO_ID_FS)
		handler = serve_queues;
	return request_threaded_irq(line, handler, thread, flags, name, owner);
}
