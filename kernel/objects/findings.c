// SPDX-License-Identifier: GPL-2.0

#include <linux/sysfs.h>

#include "objects/findings.h"

static const struct {
	const char *name;
	const char *text;
} bugs[] = {
	[SOFTHCA_BUG_BUFFER_CHANGED] = {
		"buffer-changed", "a send buffer changed between its post and its completion" },
	[SOFTHCA_BUG_EARLY_DEREG] = {
		"early-dereg", "the region was deregistered while this request was outstanding" },
	[SOFTHCA_BUG_STALE_MAPPING] = {
		"stale-mapping", "the key's address no longer maps the pages that were registered" },
	[SOFTHCA_BUG_MISSING_FENCE] = {
		"missing-fence", "it sends what an earlier READ or atomic has yet to fetch" },
};

void softhca_findings_add(struct softhca_findings *findings,
			  const struct softhca_finding *finding)
{
	spin_lock(&findings->lock);
	findings->latest[findings->count++ % SOFTHCA_FINDINGS] = *finding;
	spin_unlock(&findings->lock);
}

void softhca_findings_clear(struct softhca_findings *findings)
{
	spin_lock(&findings->lock);
	findings->count = 0;
	spin_unlock(&findings->lock);
}

int softhca_findings_show(struct softhca_findings *findings, char *buf)
{
	const struct softhca_finding *finding;
	const char *comm;
	int length = 0;
	u64 i;

	spin_lock(&findings->lock);
	i = findings->count - min_t(u64, findings->count, SOFTHCA_FINDINGS);
	for (; i < findings->count; i++) {
		finding = &findings->latest[i % SOFTHCA_FINDINGS];
		comm = finding->creator.pid ? finding->creator.comm : "kernel";
		/* A process chooses its own name, so that is escaped. */
		length += sysfs_emit_at(buf, length,
					"%s pid=%d comm=%*pE qp=%u wr_id=0x%llx key=0x%x: %s\n",
					bugs[finding->bug].name, finding->creator.pid,
					(int)strlen(comm), comm, finding->qp_num, finding->wr_id,
					finding->key, bugs[finding->bug].text);
	}
	spin_unlock(&findings->lock);
	return length;
}
