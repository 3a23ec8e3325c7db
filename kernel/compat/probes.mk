# SPDX-License-Identifier: GPL-2.0
# For kbuild: refuses a kernel that cannot work, and writes $(obj)/probed.h from probes.c.

compat := $(patsubst %/,%,$(dir $(lastword $(MAKEFILE_LIST))))

# OFED replaces the kernel's RDMA core, so its headers and symbol versions come first. OFA_DIR
# names its tree, or with no value ignores it.
OFA_DIR ?= $(patsubst %/Module.symvers,%,$(firstword $(wildcard \
	$(foreach place,ofa_kernel/$(shell uname -m) ofa_kernel ofa_kernel-dkms/$(shell uname -m), \
		/usr/src/$(place)/$(KERNELRELEASE)/Module.symvers))))
ofa := $(OFA_DIR)
ifneq ($(ofa),)
LINUXINCLUDE := -I$(ofa)/include -I$(ofa)/include/uapi $(LINUXINCLUDE) \
	$(addprefix -include ,$(wildcard $(ofa)/include/linux/compat-2.6.h))
KBUILD_EXTRA_SYMBOLS += $(ofa)/Module.symvers
endif

# 32-bit programs can use the module, but its rings need 64-bit atomics in the kernel.
needed := CONFIG_64BIT CONFIG_MMU CONFIG_MMU_NOTIFIER \
	$(if $(ofa),,CONFIG_INFINIBAND CONFIG_INFINIBAND_USER_ACCESS)
lacking := $(strip $(foreach option,$(needed),$(if $($(option)),,$(option))))

probes := $(shell sed -n 's/.*defined(PROBE_\([A-Z0-9_]*\)).*/\1/p' $(compat)/probes.c)
answers := $(probes:%=probe-%.h)
targets += usable $(answers) probed.h

# The guard keeps out compat.h, which needs the answers.
compile_probe = $(CC) $(c_flags) -DSOFTHCA_COMPAT_H -Werror=incompatible-pointer-types \
	-fsyntax-only $(compat)/probes.c
refuse = { echo "softhca: Linux $(KERNELRELEASE) cannot run this module: $(1)" >&2; exit 1; }

quiet_cmd_usable = CHECK   $(KERNELRELEASE)
      cmd_usable = \
	$(if $(lacking),$(call refuse,it was built without $(lacking));) \
	$(compile_probe); \
	$(compile_probe) -DPROBE_RDMA_CORE 2>/dev/null || \
		$(call refuse,its RDMA core is older than that of Linux 6.1); \
	touch $@

quiet_cmd_probe = PROBE   $*
      cmd_probe = \
	if $(compile_probe) -DPROBE_$* 2>/dev/null; then \
		echo '$(pound)define SOFTHCA_HAVE_$* 1'; \
	fi >$@

# An unchanged file keeps its date, so that the module is not rebuilt.
filechk_probed = cat $(real-prereqs)

$(obj)/usable: $(compat)/probes.c $(wildcard $(objtree)/Module.symvers $(ofa:%=%/Module.symvers)) FORCE
	$(call if_changed,usable)

$(addprefix $(obj)/,$(answers)): $(obj)/probe-%.h: $(obj)/usable FORCE
	$(call if_changed,probe)

$(obj)/probed.h: $(addprefix $(obj)/,$(answers)) FORCE
	$(call filechk,probed)
