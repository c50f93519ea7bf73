/* Keeps threads from filling the address space, which `ulimit -v` or `ulimit -d` may limit. */
#pragma once

/* Gives every later thread, also a library's, a stack of 1 MiB and the one common heap. */
void threads_make_small(void);
/* How many threads a loop that answers the kernel may have: `wanted`, or as many as fit in a
 * quarter of the limit. There are two such loops, and the other half is for caches and the rest. */
unsigned threads_affordable(unsigned wanted);
