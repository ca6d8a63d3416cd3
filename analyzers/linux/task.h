/* Reading a task_struct. */
#pragma once

#include "analyzers/events.h"
#include "analyzers/linux/kernel.h"

/* The process that the task is a thread of, as the first PID and user namespaces see it. */
struct actor task_actor(const struct kernel *kernel, gva_t task);

/* The struct file behind a descriptor, or 0. */
gva_t task_file(const struct kernel *kernel, gva_t task, uint32_t descriptor);

/* The task that an inode under /proc/PID describes, or 0. */
gva_t task_of_proc_inode(const struct kernel *kernel, gva_t inode);
