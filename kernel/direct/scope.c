// SPDX-License-Identifier: GPL-2.0

#include "direct/mapping.h"
#include "direct/scope.h"

static int compare(struct rb_node *one, const struct rb_node *other)
{
	const struct softhca_scope *a = rb_entry(one, struct softhca_scope, node);
	const struct softhca_scope *b = rb_entry(other, struct softhca_scope, node);

	if (a->target != b->target)
		return a->target < b->target ? -1 : 1;
	return (int)a->kind - (int)b->kind;
}

struct softhca_scope *softhca_scope_get(struct softhca_owner *owner,
					enum softhca_window_kind kind, u64 target)
{
	struct softhca_scope *scope, *fresh = kzalloc(sizeof(*fresh), SOFTHCA_GFP);
	struct rb_node *found;
	int number;

	if (!fresh)
		return NULL;
	number = ida_alloc_min(&owner->scope_numbers, 1, SOFTHCA_GFP);
	if (number < 0) {
		kfree(fresh);
		return NULL;
	}
	fresh->kind = kind;
	fresh->target = target;
	fresh->number = number;
	softhca_mappings_init(&fresh->mappings);

	spin_lock(&owner->scope_lock);
	found = rb_find_add(&fresh->node, &owner->scopes, compare);
	scope = found ? rb_entry(found, struct softhca_scope, node) : fresh;
	scope->lanes++;
	spin_unlock(&owner->scope_lock);

	if (found) {
		ida_free(&owner->scope_numbers, number);
		kfree(fresh);
	}
	return scope;
}

void softhca_scope_put(struct softhca_owner *owner, struct softhca_scope *scope)
{
	bool last;

	spin_lock(&owner->scope_lock);
	last = !--scope->lanes;
	if (last)
		rb_erase(&scope->node, &owner->scopes);
	spin_unlock(&owner->scope_lock);
	if (!last)
		return;

	softhca_mappings_revoke(&scope->mappings);
	/* Only now: whoever finds a mapping under this number must find it revoked. */
	ida_free(&owner->scope_numbers, scope->number);
	kfree_rcu(scope, rcu);
}
