# SPDX-License-Identifier: MIT
# What the rules share. An installed "softhca vm" reads this file and module.mk alone.

.DELETE_ON_ERROR:
.PHONY: FORCE

CCACHE ?= $(shell command -v ccache)

# $(call run,LABEL,COMMAND): makes $@, showing the label or, with V=1, the command.
define run
@mkdir -p $(@D)
@$(if $(filter 1,$(V)),$(info $(2)),printf '  %-7s %s\n' $(1) $(@:$(CURDIR)/%=%))
@$(2)
endef

# $(call record,TEXT): keeps TEXT in $@, so that what depends on $@ is remade when TEXT changes.
record = @mkdir -p $(@D); echo '$(1)' | cmp -s - $@ || echo '$(1)' >$@
