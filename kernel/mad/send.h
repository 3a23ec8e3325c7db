/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The MAD layer, through which goes every MAD that the module itself sends.
 *
 * Create a buffer, fill it, post it, and get it back in ->done. Posting makes
 * the layer's last change (the TID, the RMPP header) and then maps the buffer.
 * From then until completion unmaps it, nobody may write to it. With virtual DMA
 * such a write would happen to work, so unmapping checks that there was none.
 *
 * Everything here needs the subnet lock, under which ->done runs too.
 */
#ifndef SOFTHCA_MAD_SEND_H
#define SOFTHCA_MAD_SEND_H

#include <rdma/ib_mad.h>

#include "mad/manager.h"

/* The other party of an exchange. */
struct softhca_mad_address {
	u16 lid;
	u16 pkey;
	u32 qpn;
	u8 sl;
	u8 exit;		/* the port to leave by, if @lid is permissive */
	bool global;
	union ib_gid gid;	/* if @global */
};

struct softhca_mad_buffer {
	struct softhca_mad_buffer *next;	/* to be posted along with it */
	struct softhca_mad_address to;
	/* How long to wait for a response or an RMPP ACK; 0 if none is due. */
	unsigned int timeout_ms;
	unsigned int retries;
	/*
	 * Gives the buffer back, to be freed or posted again; if NULL, it is
	 * freed. @status is 0, -ETIMEDOUT, -ECANCELED, -ECONNABORTED (by RMPP)
	 * or -ESTALE (changed while mapped). @response may be NULL.
	 */
	void (*done)(struct softhca_mad_buffer *buffer, int status,
		     const struct ib_mad *response);
	void *context;
	/* Zeroed. For RMPP, one set of headers and then all of the data. */
	void *mad;
};

/* Whether a class is one of the two that use QP0. */
static inline bool softhca_mad_is_subnet_class(u8 mgmt_class)
{
	return mgmt_class == IB_MGMT_CLASS_SUBN_LID_ROUTED ||
	       mgmt_class == IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE;
}

/* These two return an ERR_PTR() on failure; -ENOBUFS if RMPP is too busy. */
struct softhca_mad_buffer *softhca_mad_create(struct softhca_port *port);
struct softhca_mad_buffer *softhca_mad_create_rmpp(struct softhca_port *port,
						   u32 header_length, u32 data_length);
void softhca_mad_free(struct softhca_mad_buffer *buffer);

/*
 * Post a chain. On failure *@bad is the first buffer that was not posted; it and
 * those after it are still the caller's. Nothing completes within this call.
 */
int softhca_mad_post(struct softhca_mad_buffer *buffer, struct softhca_mad_buffer **bad);
/* Post a lone buffer that has no ->done, or free it. */
void softhca_mad_post_and_forget(struct softhca_mad_buffer *buffer);
/* Send a copy of @mad now. No response is due. */
void softhca_mad_send(struct softhca_port *port, const struct softhca_mad_address *to,
		      const void *mad);

/* Both fail with -EINVAL unless the buffer is posted and still undecided. */
int softhca_mad_cancel(struct softhca_mad_buffer *buffer);
/* Start the current wait afresh, with this timeout from now on. */
int softhca_mad_modify(struct softhca_mad_buffer *buffer, unsigned int timeout_ms);
/* Complete all of @port's buffers as canceled, now. Not from within ->done. */
void softhca_mad_flush(struct softhca_port *port);

/* Whether @mad belongs to something that @port has posted, and was used up. */
bool softhca_mad_match(struct softhca_port *port, u16 slid, const struct ib_mad *mad);

/* Without the lock. By the end, nothing is posted. */
void softhca_mad_send_init(struct softhca_manager *manager);
void softhca_mad_send_exit(struct softhca_manager *manager);

#endif /* SOFTHCA_MAD_SEND_H */
