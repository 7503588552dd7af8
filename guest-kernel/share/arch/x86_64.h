/* SPDX-License-Identifier: GPL-2.0-only OR Apache-2.0 */
#include <linux/io.h>

#define write_port outl
