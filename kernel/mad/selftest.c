// SPDX-License-Identifier: GPL-2.0
/* Tests of the MAD layer, in which the switch sends MADs to itself. */

#include <linux/completion.h>
#include <rdma/ib_smi.h>

#include "mad/selftest.h"
#include "mad/send.h"

#define PROBES 3
#define SHORT_MS 10
#define LONG_MS 20000

/* A buffer, at first a SubnGet(NodeInfo), and what has become of it. */
struct probe {
	struct softhca_subnet *subnet;
	struct softhca_mad_buffer *buffer;
	struct ib_smp *smp;
	struct completion done;
	unsigned int reposts;
	unsigned int completions;
	int status;
	struct ib_mad_hdr response;
};

static int post(struct probe *probe)
{
	struct softhca_mad_buffer *bad;

	return softhca_mad_post(probe->buffer, &bad);
}

static void probe_done(struct softhca_mad_buffer *buffer, int status,
		       const struct ib_mad *response)
{
	struct probe *probe = buffer->context;

	probe->status = status;
	if (response)
		probe->response = response->mad_hdr;

	if (probe->completions++ >= probe->reposts || status || post(probe))
		complete(&probe->done);
}

/* Every posted buffer completes, by its timeout at the latest. */
static int wait(struct probe *probe)
{
	softhca_subnet_unlock(probe->subnet);
	wait_for_completion(&probe->done);
	softhca_subnet_lock(probe->subnet);
	return probe->status;
}

static bool answered(struct probe *probe)
{
	return !wait(probe) && probe->response.tid == probe->smp->tid &&
	       probe->response.attr_id == probe->smp->attr_id;
}

/* An SMA ignores the Send method. */
static int post_unanswerable(struct probe *probe)
{
	probe->smp->method = IB_MGMT_METHOD_SEND;
	return post(probe);
}

static bool test_match(struct probe *probes)
{
	bool passed;

	probes[2].smp->attr_id = IB_SMP_ATTR_NODE_DESC;
	probes[0].buffer->next = probes[1].buffer;
	probes[1].buffer->next = probes[2].buffer;
	if (post_unanswerable(&probes[0]))
		return false;

	passed = answered(&probes[1]) && answered(&probes[2]);
	return passed && !probes[0].completions;
}

static bool test_chain(struct probe *probes)
{
	struct softhca_mad_buffer *bad;

	probes[0].buffer->next = probes[1].buffer;
	probes[1].buffer->next = probes[2].buffer;
	probes[1].buffer->to.lid = 0;

	return softhca_mad_post(probes[0].buffer, &bad) == -EINVAL && bad == probes[1].buffer &&
	       post(&probes[0]) == -EBUSY && softhca_mad_cancel(probes[2].buffer) == -EINVAL &&
	       answered(&probes[0]) && !probes[1].completions && !probes[2].completions;
}

static bool test_timeout(struct probe *probe)
{
	probe->buffer->timeout_ms = SHORT_MS;
	probe->buffer->retries = 2;
	return !post_unanswerable(probe) && wait(probe) == -ETIMEDOUT;
}

static bool test_cancel(struct probe *probe)
{
	return !post_unanswerable(probe) && !softhca_mad_cancel(probe->buffer) &&
	       wait(probe) == -ECANCELED && softhca_mad_cancel(probe->buffer) == -EINVAL;
}

static bool test_modify(struct probe *probes)
{
	unsigned long first_deadline = jiffies + msecs_to_jiffies(LONG_MS);

	/* Once the second is answered, the first is in its wait. */
	return !post_unanswerable(&probes[0]) && !post(&probes[1]) && answered(&probes[1]) &&
	       !softhca_mad_modify(probes[0].buffer, SHORT_MS) &&
	       wait(&probes[0]) == -ETIMEDOUT && time_before(jiffies, first_deadline);
}

static bool test_repost(struct probe *probe)
{
	probe->reposts = 3;
	return !post(probe) && answered(probe) && probe->completions == 4;
}

static bool test_tamper(struct probe *probe)
{
	if (post(probe))
		return false;

	probe->smp->data[IB_SMP_DATA_SIZE - 1] ^= 1;
	return wait(probe) == -ESTALE;
}

static const struct {
	const char *name;
	bool (*run)(struct probe *probes);
} tests[] = {
	{ "cancel", test_cancel }, { "chain", test_chain },   { "match", test_match },
	{ "modify", test_modify }, { "repost", test_repost }, { "tamper", test_tamper },
	{ "timeout", test_timeout },
};

static int create_probe(struct probe *probe, struct softhca_port *port)
{
	struct softhca_mad_buffer *buffer = softhca_mad_create(port);

	if (IS_ERR(buffer))
		return PTR_ERR(buffer);

	*probe = (struct probe) { .subnet = port->node->subnet, .buffer = buffer, .smp = buffer->mad };
	init_completion(&probe->done);
	buffer->to.lid = port->lid;
	buffer->timeout_ms = LONG_MS;
	buffer->done = probe_done;
	buffer->context = probe;
	ib_init_query_mad(probe->smp);
	probe->smp->attr_id = IB_SMP_ATTR_NODE_INFO;
	probe->smp->mkey = port->mkey;
	return 0;
}

static void destroy_probe(struct probe *probe)
{
	reinit_completion(&probe->done);
	if (!softhca_mad_cancel(probe->buffer))
		wait(probe);
	softhca_mad_free(probe->buffer);
}

static int run(struct softhca_manager *manager, bool (*test)(struct probe *probes))
{
	struct softhca_port *port = manager->sm.home ? softhca_sm_port(manager) : NULL;
	struct probe probes[PROBES];
	unsigned int count;
	int err;

	if (!port || !port->lid)
		return -ENETDOWN;

	for (count = 0; count < PROBES; count++) {
		err = create_probe(&probes[count], port);
		if (err)
			goto out;
	}
	err = test(probes) ? 0 : -EIO;
out:
	while (count--)
		destroy_probe(&probes[count]);
	return err;
}

int softhca_mad_selftest(struct softhca_manager *manager, const char *name)
{
	unsigned int i;
	int err = -EINVAL;

	softhca_subnet_lock(manager->subnet);
	for (i = 0; i < ARRAY_SIZE(tests); i++) {
		if (!strcasecmp(name, tests[i].name))
			err = run(manager, tests[i].run);
	}
	softhca_subnet_unlock(manager->subnet);
	return err;
}
