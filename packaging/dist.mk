# The release files, and installing from source. The Makefile includes this.

NFPM = github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0
ACTIONLINT = github.com/rhysd/actionlint/cmd/actionlint@v1.7.12

PREFIX ?= /usr/local
# zsh and fish leave the ~ in PREFIX=~/.local as it is.
override PREFIX := $(patsubst ~/%,$(HOME)/%,$(PREFIX))

.PHONY: dist install uninstall lint-workflow dist-test-setup

# The packager takes a minute to build, so the other tools are looked for first.
dist:
	@packaging/dist --check
	$(MAKE) .tools/nfpm
	NFPM=.tools/nfpm packaging/dist

# sudo's PATH often lacks go, so `make && sudo make install` takes the binary that is there.
install:
	if command -v go >/dev/null || test ! -x kule; then version=$$(packaging/version) && go build -trimpath -ldflags "-X main.version=$$version" -o kule .; fi
	packaging/stage kule ./kule "$(DESTDIR)$(PREFIX)"

uninstall:
	cd "$(DESTDIR)$(PREFIX)" && rm -f bin/kule share/man/man1/kule.1 share/doc/kule/LICENSE \
		share/bash-completion/completions/kule share/zsh/site-functions/_kule share/fish/vendor_completions.d/kule.fish

lint-workflow: .tools/actionlint
	.tools/actionlint .github/workflows/*.yml

# The tests have no network, so what they need is fetched first.
test-full: dist-test-setup
dist-test-setup: .tools/nfpm .tools/actionlint
	go mod download

.tools/nfpm: packaging/dist.mk
	GOBIN="$(CURDIR)/.tools" GOOS= GOARCH= GOFLAGS= go install $(NFPM) && touch $@

.tools/actionlint: packaging/dist.mk
	GOBIN="$(CURDIR)/.tools" GOOS= GOARCH= GOFLAGS= go install $(ACTIONLINT) && touch $@
