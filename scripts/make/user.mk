# SPDX-License-Identifier: MIT
# The provider, the command and the examples, and the templates that the tests share with them.

export CCACHE_SLOPPINESS := pch_defines,time_macros,include_file_mtime,include_file_ctime

# Nothing in the command is hot, so by default it is built the quick way.
flags.command := $(or $(CXXFLAGS),-O1)
CXXFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wconversion -Wshadow
INCLUDES := -Iuapi -Iuser/include
STRICT := $(if $(filter 1,$(WERROR)),-Werror)

# With librdmacm's header at hand, the examples run on other adapters too.
HAVE_RDMACM := $(wildcard /usr/include/rdma/rdma_cma.h)

# A flavour is a set of flags with its own objects, in $(BUILD)/obj/FLAVOUR/.
flags.program := $(CXXFLAGS) $(if $(HAVE_RDMACM),-DSOFTHCA_LIBIBVERBS)
flags.provider := $(CXXFLAGS) -fPIC -fvisibility=hidden -fvisibility-inlines-hidden \
	-DFMT_HEADER_ONLY

# $(call compile_flags,FLAVOUR)
compile_flags = -pthread $(WARNINGS) $(INCLUDES) $(CPPFLAGS) $(flags.$(1))
# $(call relative,PATHS). Output that does not name the checkout is reproducible, and ccache shares
# it among checkouts.
relative = $(1:$(CURDIR)/%=%)
# $(call compile,FLAVOUR)
compile = $(CCACHE) $(CXX) -std=c++20 $(call compile_flags,$(1)) $(STRICT) -MMD -MP \
	-ffile-prefix-map=$(CURDIR)=.
# $(call objects,FLAVOUR,SOURCES)
objects = $(patsubst %,$(BUILD)/obj/$(1)/%.o,$(2))

# With its base_dir set, ccache gives the object another name in the list of dependencies.
name_target = @sed -i '1s|^[^:]*:|$@:|' $(@:.o=.d)

# $(call flavour,FLAVOUR[,PRECOMPILED-HEADER])
define flavour
$(BUILD)/obj/$(1)/settings: FORCE
	$$(call record,$$(CURDIR) $$(CXX) $$(call compile_flags,$(1)))

$(BUILD)/obj/$(1)/%.cpp.o: %.cpp $(BUILD)/obj/$(1)/settings $(2:%=%.gch)
	$$(call run,CXX,$$(call compile,$(1)) -c $$< -o $$@ \
		$(patsubst %,-fpch-preprocess -include %,$(call relative,$(2))))
	$$(name_target)

$(BUILD)/obj/$(1)/%.c.o: %.c $(BUILD)/obj/$(1)/settings
	$$(call run,CC,$$(CCACHE) $$(CC) $$(call compile_flags,$(1)) $$(STRICT) -MMD -MP -c $$< -o $$@)
	$$(name_target)
endef

# $(call program,OUTPUT,FLAVOUR,SOURCES,LIBRARIES[,MORE-OBJECTS])
define program
$(1:$(BUILD)/%=$(BUILD)/obj/%.inputs): FORCE
	$$(call record,$(3) $$(LDFLAGS) $(4) $(5))

$(1): $(call objects,$(2),$(3)) $(5) $(1:$(BUILD)/%=$(BUILD)/obj/%.inputs)
	$$(call run,LD,$$(CXX) -pthread $$(flags.$(2)) $$(LDFLAGS) $$(filter %.o,$$^) \
		$$(AS_NEEDED) $(4) -o $$@)
endef
AS_NEEDED := -Wl,--as-needed

# $(call one_each,SOURCES,FLAVOUR,LIBRARIES): a program for each source, named as by outputs.
outputs = $(addprefix $(BUILD)/,$(basename $(1:user/%=%)))
one_each = $(foreach source,$(1), \
	$(eval $(call program,$(call outputs,$(source)),$(2),$(source),$(3))))

$(foreach name,program provider command,$(eval $(call flavour,$(name))))

# libibverbs looks for a provider under the number of its private ABI. One file serves them all.
PROVIDER_SOURCES := $(wildcard user/provider/*.cpp)
PROVIDER := $(BUILD)/lib/libsofthca-rdmav34.so
PROVIDER_LINKS := $(foreach abi,57 59 64 65,$(BUILD)/lib/libsofthca-rdmav$(abi).so)
PROVIDER_EXPORTS := $(wildcard user/provider/exports.map)
$(eval $(call program,$(PROVIDER),provider,$(PROVIDER_SOURCES), \
	-shared -z defs -z nodelete $(PROVIDER_EXPORTS:%=-Xlinker --version-script=%) -ldl))
$(PROVIDER): $(PROVIDER_EXPORTS)

$(PROVIDER_LINKS): | $(PROVIDER)
	@ln -sfn $(notdir $(PROVIDER)) $@

COMMAND_SOURCES := $(wildcard user/tools/*.cpp)
$(eval $(call program,$(BUILD)/bin/softhca,command,$(COMMAND_SOURCES), \
	-lfmt -lmnl -lsodium -lyaml-cpp))

# The command looks for the guest runner where an installation has it.
$(BUILD)/bin/softhca: | $(BUILD)/share/softhca/scripts
$(BUILD)/share/softhca/scripts: FORCE
	@mkdir -p $(@D)
	@[ $@ -ef scripts ] || ln -sfn $(CURDIR)/scripts $@

EXAMPLE_SOURCES := $(wildcard user/examples/*.cpp)
$(call one_each,$(EXAMPLE_SOURCES),program,-lfmt $(if $(HAVE_RDMACM),-libverbs -lrdmacm))

# These need MPI, so they are built only by name, as in make build/examples/mpi/mpi_exchange.
MPICXX ?= mpicxx
MPI_SOURCES := $(wildcard user/examples/mpi/*.cpp)
$(call outputs,$(MPI_SOURCES)): $(BUILD)/%: user/%.cpp
	$(call run,MPICXX,$(MPICXX) -std=c++20 $(WARNINGS) $(STRICT) $(CXXFLAGS) $< -lfmt -o $@)

.PHONY: user provider command examples
user: provider command examples
provider: $(if $(PROVIDER_SOURCES),$(PROVIDER) $(PROVIDER_LINKS))
command: $(if $(COMMAND_SOURCES),$(BUILD)/bin/softhca)
examples: $(call outputs,$(EXAMPLE_SOURCES))
