// SPDX-License-Identifier: GPL-2.0
/*
 * An IPI takes the interrupt to its CPU, and a tasklet runs the handler there. A worker
 * would cost two task switches, for a handler that only wakes another. A BH workqueue
 * would do both jobs, but kernels before 6.9 have none.
 */

#include <linux/wait_bit.h>

#include "objects/interrupt.h"

static void arrive(void *tasklet)
{
	tasklet_schedule(tasklet);
}

static void handle(struct tasklet_struct *tasklet)
{
	struct softhca_interrupt *interrupt = from_tasklet(interrupt, tasklet, tasklet);
	int sequence = atomic_inc_return(&interrupt->sequence);

	interrupt->handler(interrupt);
	/* Pairs with is_handled(). */
	smp_store_release(&interrupt->handled, sequence);
	/* As wake_up_var() requires. */
	smp_mb();
	wake_up_var(interrupt);
}

void softhca_interrupt_init(struct softhca_interrupt *interrupt, unsigned int cpu,
			    void (*handler)(struct softhca_interrupt *interrupt))
{
	*interrupt = (struct softhca_interrupt){ .cpu = cpu, .handler = handler };
	INIT_CSD(&interrupt->call, arrive, &interrupt->tasklet);
	tasklet_setup(&interrupt->tasklet, handle);
}

void softhca_interrupt_raise(struct softhca_interrupt *interrupt)
{
	if (atomic_fetch_or(1, &interrupt->sequence) & 1)
		return;

	/* On this CPU, the tasklet then runs at once and not in ksoftirqd. */
	local_bh_disable();
	/* The call fails if the CPU is offline. On PREEMPT_RT, it would not be allowed a softirq. */
	if (IS_ENABLED(CONFIG_PREEMPT_RT) ||
	    smp_call_function_single_async(interrupt->cpu, &interrupt->call))
		arrive(&interrupt->tasklet);
	local_bh_enable();
}

static bool is_handled(struct softhca_interrupt *interrupt, int sequence)
{
	/* Pairs with handle(). */
	return smp_load_acquire(&interrupt->handled) - sequence >= 0;
}

void softhca_interrupt_flush(struct softhca_interrupt *interrupt)
{
	int sequence = ALIGN(atomic_read(&interrupt->sequence), 2);

	wait_var_event(interrupt, is_handled(interrupt, sequence));
}

void softhca_interrupt_cleanup(struct softhca_interrupt *interrupt)
{
	softhca_interrupt_flush(interrupt);
	tasklet_kill(&interrupt->tasklet);
}
