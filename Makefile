export CGO_ENABLED := 0

VERSION := $(shell git describe --tags --always --dirty 2>/dev/null)
GO_BUILD = go build -trimpath -ldflags '-s -w -X main.version=$(VERSION)'

.PHONY: build bench
build:
	$(GO_BUILD) -o bin/streamwatch ./cmd/streamwatch

# Each file adds its own targets, and its benchmarks as prerequisites of bench.
include $(wildcard mk/*.mk)

# A benchmark that misses a target fails, and the others still run.
ifeq ($(MAKECMDGOALS),bench)
MAKEFLAGS += --keep-going
endif

.NOTPARALLEL:
