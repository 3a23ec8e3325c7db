# SPDX-License-Identifier: MIT
# The entry points. scripts/build runs the compilation rules, which are in scripts/make/.
#
#   make              the module for the running kernel (KDIR= for another) and user space
#   make module       only the module; likewise user, provider, command, examples
#   make build/PATH   one program, such as build/tests/unit
#   make demo         in a guest, transfer a file and compare speeds with Soft-RoCE
#   make bench        in a guest, the full comparison (ARGS= are its options)
#   make test         unit tests, then guest tests (TESTS=, KERNELS=, GUEST_ARCH=)
#   make test-debug   the same under sanitizers and on the debug kernel
#   make test-slow    middleware, installation and scale
#   make soak         long stress runs on the debug kernel
#   make lint         every linter (FILES=, LINTERS= select); make format rewrites the layout
#   make reference    the runtime's reference, in build/reference/html/
#   make manual       rewrites docs/reference/command.md from the command's help
#   make install      under PREFIX= (and DESTDIR=); make uninstall undoes it
#   make deb          Debian packages, in build/deb/; likewise make rpm
#   make clean
#
# BUILD= moves the output. WERROR=1 makes warnings errors. V=1 shows the commands.

BUILD ?= build
override BUILD := $(abspath $(BUILD))
export BUILD

BUILD_GOALS := all module user provider command examples test-programs bench-programs

.PHONY: $(BUILD_GOALS) demo bench test test-debug test-slow soak lint format reference manual
.PHONY: install uninstall deb rpm clean FORCE
.SUFFIXES:

$(BUILD_GOALS):
	@scripts/build $@

build/%: FORCE
	@scripts/build $(BUILD)/$*

$(BUILD)/%: FORCE
	@scripts/build $@

demo:
	@tests/bench/demo.sh

bench:
	@scripts/install-packages bench
	@tests/bench/bench.py $(ARGS)

test: TIER := quick
test-debug: TIER := debug
test-slow: TIER := slow
soak: TIER := soak
test test-debug test-slow soak:
	@scripts/install-packages test
	@scripts/run-tests --tier $(TIER)

lint:
	@scripts/install-packages lint
	@scripts/lint $(FILES)

format:
	@scripts/install-packages lint
	@scripts/lint --format $(FILES)

reference:
	@scripts/install-packages lint
	@scripts/reference

manual: command
	@scripts/dist/command-reference $(BUILD)/bin/softhca >$(BUILD)/obj/command.md
	@cp $(BUILD)/obj/command.md docs/reference/command.md

install:
	@scripts/install

uninstall:
	@scripts/install --uninstall

deb rpm:
	@scripts/install-packages $@
	@scripts/$@

# Only what the rules make: BUILD may name a directory that holds other things.
clean:
	rm -rf $(addprefix $(BUILD)/,arm64 bin deb examples lib lint logs module obj reference rpm \
		share tests softhca.ko)
