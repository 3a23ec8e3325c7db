/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Cables to other hosts. Each is a stream socket that user space has connected and
 * authenticated. In the graph it ends at a stand-in for the other host's switch.
 */
#ifndef SOFTHCA_REMOTE_REMOTE_H
#define SOFTHCA_REMOTE_REMOTE_H

#include <linux/workqueue.h>

#include "fabric/node.h"

struct softhca_remotes {
	struct softhca_subnet *subnet;
	struct list_head all;		/* under the subnet lock */
	struct workqueue_struct *wq;	/* takes them down */
};

/* What user space knows of the other end. */
struct softhca_peer {
	u16 host;
	__be64 guid;			/* these three are for the stand-in */
	const char *name;
	const char *address;
	unsigned int timeout_ms;
};

int softhca_remotes_init(struct softhca_remotes *remotes, struct softhca_subnet *subnet);
/* Once there is none. */
void softhca_remotes_exit(struct softhca_remotes *remotes);

/* These wait for the subnet lock. Their callers take turns, and keep the local nodes. */

/*
 * Plug the socket @fd into the last free switch port. -EEXIST if that host has a cable
 * that still works; -ENOSPC if there is no free port; -EPROTOTYPE for a wrong socket.
 */
int softhca_remote_open(struct softhca_remotes *remotes, int fd, const struct softhca_peer *peer);
/* The one to @host, or with a negative @host all. They are gone when it returns. */
void softhca_remote_close(struct softhca_remotes *remotes, int host);

/* For a stand-in, under the subnet lock. */
u16 softhca_remote_host(const struct softhca_node *node);
const char *softhca_remote_address(const struct softhca_node *node);

#endif /* SOFTHCA_REMOTE_REMOTE_H */
