/* SPDX-License-Identifier: GPL-2.0 */
/* What an adapter's interrupt does for a kernel consumer: it runs a handler on a given CPU. */
#ifndef SOFTHCA_OBJECTS_INTERRUPT_H
#define SOFTHCA_OBJECTS_INTERRUPT_H

#include <linux/interrupt.h>
#include <linux/smp.h>

struct softhca_interrupt {
	call_single_data_t call;
	struct tasklet_struct tasklet;
	/* Odd from when it is raised until its handler begins. Whoever made it so owns ->call. */
	atomic_t sequence;
	int handled;			/* the sequence of the latest handler that has ended */
	unsigned int cpu;
	/* Runs in a softirq, and never twice at once. */
	void (*handler)(struct softhca_interrupt *interrupt);
};

void softhca_interrupt_init(struct softhca_interrupt *interrupt, unsigned int cpu,
			    void (*handler)(struct softhca_interrupt *interrupt));
/* With interrupts enabled: the handler may run before this returns. */
void softhca_interrupt_raise(struct softhca_interrupt *interrupt);
/* Wait until what has been raised so far has been handled. */
void softhca_interrupt_flush(struct softhca_interrupt *interrupt);
/* Once nobody raises it. */
void softhca_interrupt_cleanup(struct softhca_interrupt *interrupt);

#endif /* SOFTHCA_OBJECTS_INTERRUPT_H */
