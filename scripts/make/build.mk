# SPDX-License-Identifier: MIT
# The compilation rules. Run them through scripts/build, which locks $(BUILD).

.SECONDARY:
.PHONY: all

all: module user

include scripts/make/helpers.mk
include scripts/make/module.mk
include scripts/make/user.mk
include scripts/make/tests.mk

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
