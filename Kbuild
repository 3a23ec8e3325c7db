# SPDX-License-Identifier: GPL-2.0

include $(src)/kernel/compat/probes.mk

sources := $(filter-out $(compat)/%,$(wildcard $(src)/kernel/*.c $(src)/kernel/*/*.c))

obj-m := softhca.o
softhca-y := $(patsubst $(src)/%.c,%.o,$(sort $(sources)))

ccflags-y := -I$(src)/kernel -I$(src)/uapi -I$(obj) -fmacro-prefix-map=$(src)/=softhca/
ccflags-y += -D'pr_fmt(fmt)=KBUILD_MODNAME ": " fmt' -include $(compat)/compat.h
ifeq ($(WERROR),1)
ccflags-y += -Werror
endif

$(addprefix $(obj)/,$(softhca-y)): $(obj)/probed.h
