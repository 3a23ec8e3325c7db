# SPDX-License-Identifier: MIT
# The module, in $(BUILD)/module/RELEASE/. Before Linux 6.13 kbuild writes beside the sources, so
# it is given a tree of links to them.

KDIR ?= /lib/modules/$(shell uname -r)/build
RELEASE := $(shell sed -n 's/.*UTS_RELEASE "\(.*\)"/\1/p' \
	$(KDIR)/include/generated/utsrelease.h 2>/dev/null)
MODULE_DIR := $(BUILD)/module/$(RELEASE)

# The directories are listed too: they change when a file is removed.
MODULE_SOURCES := Kbuild $(shell find kernel uapi -type d -o -name '*.[ch]' -o -name '*.mk' 2>/dev/null)

# Without vmlinux kbuild skips BTF anyway, and says so each time.
NO_BTF := CONFIG_DEBUG_INFO_BTF_MODULES=
KBUILD = $(MAKE) -C $(KDIR) $(if $(wildcard $(KDIR)/vmlinux),,$(NO_BTF)) \
	$(if $(CCACHE),$(CACHED),M=$(MODULE_DIR))
# ccache shares objects among checkouts only if all of them give the directory the same name.
CACHED = CC="$(CCACHE) $(KERNEL_CC)" M=/dev/fd/8 8<$(MODULE_DIR)
# scripts/guest-kernel puts a compiler in toolchain/ if the host's will not do.
KERNEL_CC = $(addsuffix /,$(wildcard $(KDIR)/toolchain))$(firstword \
	$(shell sed -n 's/^CONFIG_CC_VERSION_TEXT="\(.*\)"/\1/p' $(KDIR)/.config))

.PHONY: module sparse

ifeq ($(RELEASE),)
module sparse:
	@echo "There are no kernel headers in $(KDIR). Install them (on Debian," \
		"linux-headers-$$(uname -r)), or set KDIR. To use a guest instead, run scripts/vm." >&2
	@exit 1
else
module: $(MODULE_DIR)/built
	@ln -sfn module/$(RELEASE)/softhca.ko $(BUILD)/softhca.ko

define link_sources
@mkdir -p $(MODULE_DIR)
@cp -rsf $(addprefix $(CURDIR)/,Kbuild kernel uapi) $(MODULE_DIR)
@find $(MODULE_DIR) -xtype l -delete
endef

# Checks the sources among $(SPARSE_FILES), or the whole module if there are none.
sparse:
	$(link_sources)
	+@$(KBUILD) -k C=2 CF=-Wsparse-error \
		$(or $(patsubst %.c,%.o,$(filter-out kernel/compat/%,$(filter %.c,$(SPARSE_FILES)))),modules)

$(MODULE_DIR)/settings: FORCE
	$(call record,$(CURDIR) $(KDIR) $(WERROR) $(KCFLAGS) $(OFA_DIR))

# The stamp dates from before the build, so that an edit made meanwhile is not missed.
$(MODULE_DIR)/built: $(MODULE_SOURCES) $(MODULE_DIR)/settings $(wildcard $(KDIR)/Module.symvers)
	@printf '  %-7s %s\n' MODULE $(MODULE_DIR:$(CURDIR)/%=%)/softhca.ko
	@touch $@.new
	$(link_sources)
	+@$(KBUILD) modules
	@mv $@.new $@
endif
