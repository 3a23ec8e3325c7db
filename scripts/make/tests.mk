# SPDX-License-Identifier: MIT
# Test and benchmark programs. Each is built at its source's path under $(BUILD).

RDMA_LIBRARIES := -lfmt -libverbs -lrdmacm -libumad
CATCH_MAIN := tests/support/catch_main.cpp

# The suites are written for Catch2 2, which is fetched if the system has version 3 in its place.
ifeq ($(notdir $(wildcard $(addprefix /usr/include/catch2/,catch.hpp catch_all.hpp))),catch_all.hpp)
CATCH_HEADER := $(BUILD)/obj/include/catch2/catch.hpp
$(CATCH_HEADER):
	@scripts/fetch-catch2 $@
endif

flags.test := -O1 -Itests -Iuser$(if $(CATCH_HEADER), -isystem $(BUILD)/obj/include)
flags.test32 := $(flags.test) -m32 -DFMT_HEADER_ONLY
flags.plain := $(flags.test) -O0
flags.plain32 := $(flags.test32) -O0
flags.asan := $(flags.plain) -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
# TSan does not model fences, and GCC warns of each one.
flags.tsan := $(flags.test) -g1 -fsanitize=thread -Wno-tsan
flags.helper := $(flags.test)
flags.bench := $(CXXFLAGS) -Itests

# $(call catch_flavour,FLAVOUR). Catch2's main cannot use the precompiled header, and is not worth
# optimising.
define catch_flavour
$(call flavour,$(1),$(BUILD)/obj/$(1)/precompiled.hpp)
$(BUILD)/obj/$(1)/settings: | $(CATCH_HEADER)

$(BUILD)/obj/$(1)/precompiled.hpp.gch: tests/support/precompiled.hpp $(BUILD)/obj/$(1)/settings
	@cp $$< $$(basename $$@)
	$$(call run,PCH,$$(filter-out -MMD -MP,$$(call compile,$(1))) -x c++-header -c $$< -o $$@)

$(call objects,$(1),$(CATCH_MAIN)): $(CATCH_MAIN) $(BUILD)/obj/$(1)/settings
	$$(call run,CXX,$$(call compile,$(1)) -O0 -c $$< -o $$@)
endef

# $(call suite,FOLDER,SUFFIX,FLAVOUR,LIBRARIES)
define suite
ifneq ($(wildcard $(1)/*.cpp),)
SUITES += $(BUILD)/$(1)$(2)
$(call program,$(BUILD)/$(1)$(2),$(3),$(wildcard $(1)/*.cpp) $(CATCH_MAIN),$(4))
endif
endef

$(foreach name,test test32 plain plain32 asan tsan,$(eval $(call catch_flavour,$(name))))
$(foreach name,helper bench,$(eval $(call flavour,$(name))))

SUITE_FOLDERS := $(patsubst %/,%,$(sort $(dir $(wildcard tests/guest/*/*.cpp))))
$(foreach folder,$(filter-out tests/guest/programs tests/guest/verbs,$(SUITE_FOLDERS)), \
	$(eval $(call suite,$(folder),,test,$(RDMA_LIBRARIES))))
$(eval $(call suite,tests/guest/runtime,-32,test32))
$(eval $(call suite,tests/unit,,test,-lfmt))
$(eval $(call suite,tests/unit,-asan,asan,-lfmt))
$(eval $(call suite,tests/unit,-tsan,tsan,-lfmt))

# The scenarios of the verbs suite are little but Catch2's macros, and not worth optimising.
# $(call verbs_suite,BITS,LIBRARIES)
define verbs_suite
SUITES += $(BUILD)/tests/guest/verbs$(1:%=-%)
$(call program,$(BUILD)/tests/guest/verbs$(1:%=-%),test$(1), \
	$(call sources_for,$(1),$(DRIVERS)) $(CATCH_MAIN),$(2), \
	$(call objects,plain$(1),$(call sources_for,$(1),$(SCENARIOS))))
endef

# There is no 32-bit libibverbs to link.
sources_for = $(if $(1),$(filter-out $(wildcard tests/*/verbs/libibverbs*),$(2)),$(2))
SCENARIOS := $(wildcard tests/guest/verbs/*.cpp)
DRIVERS := $(wildcard tests/support/verbs/*.cpp)
ifneq ($(SCENARIOS),)
$(eval $(call verbs_suite,,$(RDMA_LIBRARIES)))
$(eval $(call verbs_suite,32))
endif

HELPER_SOURCES := $(wildcard tests/guest/programs/*.c tests/guest/programs/*.cpp)
UCX_SOURCES := $(wildcard tests/guest/programs/ucx_*.cpp)
$(call one_each,$(filter-out $(UCX_SOURCES),$(HELPER_SOURCES)),helper,$(RDMA_LIBRARIES))
$(call one_each,$(UCX_SOURCES),helper,-lfmt -lucp -lucs)

# The MPI example again, for MPICH.
MPICH_EXAMPLE := $(BUILD)/tests/guest/programs/mpich_exchange
$(MPICH_EXAMPLE): user/examples/mpi/mpi_exchange.cpp
	$(call run,MPICXX,mpicxx.mpich -std=c++20 $< -lfmt -o $@)

BENCH_SOURCES := $(wildcard tests/bench/*.cpp)
$(call one_each,$(BENCH_SOURCES),bench,$(RDMA_LIBRARIES))

MPI_BENCH := $(BUILD)/tests/bench/mpi_ping_pong
MPI_HELPER := $(BUILD)/tests/guest/programs/mpi_until
$(MPI_BENCH): tests/bench/mpi/mpi_ping_pong.cpp
$(MPI_HELPER): tests/guest/programs/mpi/mpi_until.cpp
$(MPI_BENCH) $(MPI_HELPER):
	$(call run,MPICXX,$(MPICXX) -std=c++20 $(WARNINGS) $(STRICT) $(CXXFLAGS) $< -o $@)

.PHONY: test-programs bench-programs named
test-programs: $(call outputs,$(HELPER_SOURCES)) $(filter-out %-asan %-tsan,$(SUITES))
bench-programs: $(call outputs,$(BENCH_SOURCES)) $(MPI_BENCH)

# What the words in $(WORDS) name: a suite by its path, any other program by its file name.
named: $(foreach path,$(SUITES),$(if $(filter %$(path:$(BUILD)%=%),$(WORDS:%=/%)),$(path))) \
	$(filter $(addprefix %/,$(notdir $(WORDS))), $(MPICH_EXAMPLE) $(MPI_HELPER) \
		$(call outputs,$(HELPER_SOURCES) $(BENCH_SOURCES) $(EXAMPLE_SOURCES) $(MPI_SOURCES)))
