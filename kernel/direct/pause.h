/* SPDX-License-Identifier: GPL-2.0 */
#ifndef SOFTHCA_DIRECT_PAUSE_H
#define SOFTHCA_DIRECT_PAUSE_H

void softhca_pause_init(void);
void softhca_pause_exit(void);
/* Between two steps of a revocation. */
void softhca_pause_point(void);

#endif /* SOFTHCA_DIRECT_PAUSE_H */
