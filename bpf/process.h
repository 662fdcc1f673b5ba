// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// Names the process that connects. A client whose proxy is dead can be gone a
// millisecond later, so its arguments and environment are copied here, once.
#pragma once
#include "report.h"

#define MAX_PID_LEVELS 8
#define MAX_DESCRIPTION_CHUNKS 64

// own_view_of returns the pid in streamwatch's namespace, or 0 if it has none there.
static __always_inline u32 own_view_of(struct task_struct *task)
{
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	u32 level = BPF_CORE_READ(pid, level);
	void *numbers = __builtin_preserve_access_index(&pid->numbers);

	for (u32 i = 0; i < MAX_PID_LEVELS; i++) {
		barrier_var(level); // or the two bounds become one that Linux 6.1 cannot follow
		if (i > level)
			break;
		struct upid *upid = numbers + i * bpf_core_type_size(struct upid);
		if (BPF_CORE_READ(upid, ns, ns.inum) == own_pid_namespace)
			return BPF_CORE_READ(upid, nr);
	}
	return 0;
}

static __always_inline struct task_struct *current_leader(void)
{
	struct task_struct *task = (void *)bpf_get_current_task();
	return BPF_CORE_READ(task, group_leader);
}

static __always_inline void identify(struct process *p)
{
	struct task_struct *task = current_leader();
	p->pid = own_view_of(task);
	p->start = BPF_CORE_READ(task, start_time);
	p->exec = BPF_CORE_READ(task, self_exec_id);
}

// is_proxy is also true of a proxy's child that was forked to serve one connection.
static __always_inline bool is_proxy(struct process *p)
{
	if (bpf_map_lookup_elem(&proxies, &p->pid))
		return true;
	struct task_struct *task = current_leader();
	struct task_struct *parent = BPF_CORE_READ(task, real_parent, group_leader);
	if ((u32)BPF_CORE_READ(parent, self_exec_id) != p->exec)
		return false;
	u32 pid = own_view_of(parent);
	if (!bpf_map_lookup_elem(&proxies, &pid))
		return false;
	p->pid = pid;
	return true;
}

__noinline int report_piece(const struct process *p, u32 kind, u64 from, u64 to)
{
	struct chunk *c = p && from < to ? new_chunk(kind, 0, p) : NULL;
	if (!c)
		return false;
	u64 n = at_most(to - from, CHUNK);
	if (!bpf_probe_read_user(c->data, n, (void *)from))
		c->length = n;
	bpf_ringbuf_submit(c, 0);
	return true;
}

__noinline int report_memory(const struct process *p, u32 kind, u64 from, u64 to)
{
	for (int i = 0; i < MAX_DESCRIPTION_CHUNKS; i++)
		if (!report_piece(p, kind, from + i * CHUNK, to))
			break;
	return 0;
}

static __always_inline void introduce(const struct process *p)
{
	enum interest pending = INTEREST_PENDING;
	if (bpf_map_lookup_elem(&processes, p) || bpf_map_update_elem(&processes, p, &pending, BPF_NOEXIST))
		return;

	struct task_struct *task = (void *)bpf_get_current_task();
	struct mm_struct *mm = BPF_CORE_READ(task, mm);
	report_memory(p, KIND_ARGUMENTS, BPF_CORE_READ(mm, arg_start), BPF_CORE_READ(mm, arg_end));
	report_memory(p, KIND_ENVIRONMENT, BPF_CORE_READ(mm, env_start), BPF_CORE_READ(mm, env_end));

	struct chunk *c = new_chunk(KIND_PROCESS, 0, p);
	if (!c) {
		bpf_map_delete_elem(&processes, p); // try again at its next connection
		return;
	}
	task = current_leader();
	c->uid = bpf_get_current_uid_gid();
	c->length = sizeof(task->comm);
	bpf_core_read(c->data, sizeof(task->comm), &task->comm);
	bpf_ringbuf_submit(c, 0);
}
