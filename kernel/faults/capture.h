/* SPDX-License-Identifier: GPL-2.0 */
/* The capture device: see softhca/capture.h. */
#ifndef SOFTHCA_FAULTS_CAPTURE_H
#define SOFTHCA_FAULTS_CAPTURE_H

#include "faults/faults.h"

int softhca_capture_init(struct softhca_faults *faults);
void softhca_capture_exit(struct softhca_faults *faults);

/* Record a packet that is no burst. With @noise, which chooses it, one bit is wrong. */
void softhca_capture_packet(struct softhca_faults *faults, struct softhca_packet *packet,
			    const struct softhca_sighting *sighting, const u32 *noise);
/* End the captures of @node. Needs the subnet lock. */
void softhca_capture_forget(struct softhca_faults *faults, struct softhca_node *node);

#endif /* SOFTHCA_FAULTS_CAPTURE_H */
