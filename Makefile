# Building, the demo and `make test` need only Go. The other targets install what they drive.

SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
# Tests are compiled as you and run as root, since they load BPF programs and make network namespaces.
GO_TEST = WEIR_BINARY=$(CURDIR)/bin/$(1) go test -count=1 -timeout 40m \
	$(if $(SUDO),-exec 'sudo --preserve-env=CI$(comma)WEIR_BINARY$(comma)WEIR_TOOLS')
comma := ,
export WEIR_TOOLS ?= $(HOME)/.cache/weir/tools

.PHONY: build demo test race lint generate oldest-kernel interop bench soak package clean

build:
	CGO_ENABLED=0 go build -o bin/weir ./cmd/weir

demo: build
	$(SUDO) bin/weir demo

test: build
	$(call GO_TEST,weir) ./...

race:
	go build -race -o bin/weir-race ./cmd/weir
	$(call GO_TEST,weir-race) -race -short ./...

lint:
	scripts/lint.sh

generate:
	scripts/generate.sh
	go run ./cmd/weir schema >configs/policy.schema.json

# ONLY=PATTERN picks tests by name.
oldest-kernel:
	scripts/test-oldest-kernel.sh '$(ONLY)'

interop: build
	set -e; for installer in scripts/interop/*.sh; do $$installer; done
	$(call GO_TEST,weir) -p 1 -tags interop -run Interop ./...

BENCHMARKED = $(sort $(dir $(shell grep -rl --include='*_test.go' '^func Benchmark' .)))

# BENCH=--quick runs each benchmark once, to show that it works.
bench: build
	scripts/bench-xdp.sh $(BENCH)
	scripts/bench-agent.sh $(BENCH)
	$(call GO_TEST,weir) -p 1 -tags interop,bench -run - -bench . $(if $(BENCH),-benchtime 1x) $(BENCHMARKED)

# SOAK=-short takes 40 s in place of 10 minutes.
soak: build
	$(call GO_TEST,weir) -tags soak -run Soak -v $(SOAK) ./cmd/weir/e2e/durable

package:
	scripts/package.sh

clean:
	rm -rf bin dist
