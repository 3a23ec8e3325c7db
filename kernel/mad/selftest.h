/* SPDX-License-Identifier: GPL-2.0 */
/* Tests of those rules of the MAD layer that no MAD from outside can reach. */
#ifndef SOFTHCA_MAD_SELFTEST_H
#define SOFTHCA_MAD_SELFTEST_H

#include "mad/manager.h"

/*
 * Returns -EINVAL for an unknown name, -ENETDOWN unless there is one switch and it has a LID,
 * and -EIO on failure. The caller keeps the switch from being removed.
 */
int softhca_mad_selftest(struct softhca_manager *manager, const char *name);

#endif /* SOFTHCA_MAD_SELFTEST_H */
