# Rebuilds only what changed, in place, for work on the core. `pip install -e .` runs this too.
#   make -j && PYTHONPATH=python python -m pytest
PYTHON ?= python3
CFLAGS ?= -O2 -g
PACKAGE ?= python/uopc
# For each function. The analyzer's own default, 225000, takes ten minutes over the core.
ANALYZER_NODES ?= 20000

config = $(shell $(PYTHON) -c 'import sysconfig, numpy; print($(1))')
SUFFIX := $(call config,sysconfig.get_config_var("EXT_SUFFIX"))
BUILD ?= build/objects$(basename $(SUFFIX))
INCLUDES := -Icsrc -isystem $(call config,sysconfig.get_path("include")) \
	-isystem $(call config,numpy.get_include())
VERSION := $(shell sed -n 's/^version = //p' pyproject.toml)
FLAGS := -std=c11 -Wall -Wextra -fPIC -fvisibility=hidden -fno-strict-aliasing -ffp-contract=off \
	-D_GNU_SOURCE=1 -DUOPC_VERSION='$(VERSION)' $(INCLUDES)
# Python's own symbols are found as the module is loaded.
LINK ?= $(if $(filter Darwin,$(shell uname)),-bundle -undefined dynamic_lookup,-shared)
SOURCES := $(shell find csrc -name '*.c')
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)

$(PACKAGE)/_core$(SUFFIX): $(OBJECTS)
	@$(CC) $(CFLAGS) $^ -o $@ $(LINK) -lm -ldl -lpthread

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	@$(CC) $(FLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

.PHONY: tidy $(SOURCES:%=tidy/%)
tidy: $(SOURCES:%=tidy/%)
$(SOURCES:%=tidy/%): tidy/%:
	@clang-tidy --quiet $* -- $(FLAGS) -Xclang -analyzer-config -Xclang max-nodes=$(ANALYZER_NODES)

-include $(OBJECTS:.o=.d)
