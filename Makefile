export CGO_ENABLED = 0

STATICCHECK = honnef.co/go/tools/cmd/staticcheck@v0.8.2

# Tests have no network, so what they need is installed first.
WITH_TOOLS = agents=$$(testdata/install-agents) && tools=$$(testdata/install-tools) && PATH=$$PATH:$$agents:$$tools KULE_TEST_FULL=1

.PHONY: kule test test-full test-race lint bench clean

kule:
	go build -trimpath -o $@ .

# Offline, with Go and git alone. It prints the failures, the skips and a count.
test:
	@testdata/go-test -timeout 20m

# Adds real agents, package managers, Chromium, old kernels and the packages. Run it as root.
test-full:
	@$(WITH_TOOLS) testdata/go-test -timeout 75m

test-race:
	CGO_ENABLED=1 go test -race -run 'Proxy|Question' .

lint:
	@test -z "$$(gofmt -l *.go)" || { echo "run gofmt on:" $$(gofmt -l *.go); exit 1; }
	shellcheck testdata/check-page testdata/go-test
	GOBIN=$(CURDIR)/.tools GOOS= GOARCH= go install $(STATICCHECK)
	for os in linux darwin; do GOOS=$$os go vet . && GOOS=$$os .tools/staticcheck . || exit 1; done

bench:
	$(WITH_TOOLS) go test -run '^$$' -bench . -benchtime 1x -timeout 60m .

clean:
	rm -rf kule dist .tools

include packaging/dist.mk
