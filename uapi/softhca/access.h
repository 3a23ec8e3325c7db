/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * Access to words that another CPU may be using. The ring algorithms are written
 * once over these, and compiled into the module, the runtime and the tests.
 *
 * A SOFTHCA_TRY_CMPXCHG() that succeeds is the store and the fence of "store, full
 * fence, load", and SOFTHCA_LOAD_ORDERED() is the load. One that fails orders
 * nothing, and leaves what it found in *expected.
 */
#ifndef SOFTHCA_UAPI_ACCESS_H
#define SOFTHCA_UAPI_ACCESS_H

#include <linux/types.h>

#ifdef __KERNEL__

#include <linux/atomic.h>

#define SOFTHCA_INLINE static __always_inline

#define SOFTHCA_LOAD(word) READ_ONCE(word)
#define SOFTHCA_STORE(word, value) WRITE_ONCE(word, value)
/* Each use of these names its partner. */
#define SOFTHCA_LOAD_ACQUIRE(word) smp_load_acquire(&(word))
/* Likewise. */
#define SOFTHCA_LOAD_ORDERED(word) smp_load_acquire(&(word))
/* Likewise. */
#define SOFTHCA_STORE_RELEASE(word, value) smp_store_release(&(word), value)
#define SOFTHCA_TRY_CMPXCHG(word, expected, value) try_cmpxchg(&(word), expected, value)
#define SOFTHCA_INCREMENT_RELEASE(word) atomic_inc_return_release((atomic_t *)&(word))

#else

#include <stdbool.h>

#ifdef __cplusplus
#define SOFTHCA_INLINE __attribute__((__always_inline__)) inline
#else
#define SOFTHCA_INLINE static inline
#endif

#define SOFTHCA_LOAD(word) __atomic_load_n(&(word), __ATOMIC_RELAXED)
#define SOFTHCA_STORE(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELAXED)
#define SOFTHCA_LOAD_ACQUIRE(word) __atomic_load_n(&(word), __ATOMIC_ACQUIRE)
#define SOFTHCA_LOAD_ORDERED(word) __atomic_load_n(&(word), __ATOMIC_SEQ_CST)
#define SOFTHCA_STORE_RELEASE(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELEASE)
#define SOFTHCA_TRY_CMPXCHG(word, expected, value) \
	__atomic_compare_exchange_n(&(word), expected, value, false, __ATOMIC_SEQ_CST, \
				    __ATOMIC_RELAXED)
#define SOFTHCA_INCREMENT_RELEASE(word) __atomic_fetch_add(&(word), 1, __ATOMIC_RELEASE)

#endif

/* Where a ring is for whoever runs an algorithm on it. This never crosses the boundary. */
struct softhca_ring_view {
	void *header;
	void *entries;
	__u32 mask;			/* the number of entries, less one */
	__u32 stride;
};

#endif /* SOFTHCA_UAPI_ACCESS_H */
