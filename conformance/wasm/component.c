/* What the host of a component gets its memory from. */

#include <stdlib.h>

__attribute__((export_name("cabi_realloc")))
void *cabi_realloc(void *old, size_t old_size, size_t alignment, size_t size)
{
	(void)old_size;
	(void)alignment;
	return realloc(old, size ? size : 1);
}
