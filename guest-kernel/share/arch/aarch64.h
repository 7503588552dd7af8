/* SPDX-License-Identifier: GPL-2.0-only OR Apache-2.0 */
#include <linux/io.h>

/* vmm/src/arch/aarch64/layout.rs has a page of addresses here in the place of I/O ports. */
#define PORTS 0xd0000000

static void __iomem *ports;

static int __init map_ports(void)
{
	ports = ioremap(PORTS, PAGE_SIZE);
	if (!ports)
		panic("cannot map the host's ports");
	return 0;
}
fs_initcall(map_ports);

static inline void write_port(u32 value, u16 port)
{
	writel(value, ports + port);
}
