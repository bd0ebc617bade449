// The two built-in policies, written in the rule language.

package main

const (
	balanced = "balanced"
	careful  = "careful"
)

// builtinPolicy is the text of one policy. registries holds the rules for the
// registries that the user's own tools and the project name.
func builtinPolicy(name, registries string) string {
	ordinary := balancedRules
	if name == careful {
		ordinary = carefulRules
	}
	return registries + registryRules + heldChangeRules + ordinary
}

// The rules for registries that kule learns of. fmt fills in the hosts and names.
const (
	usersRegistryRule    = "pass net.connect %s --read-only --private --name package-registries"
	goStorageOption      = " --follow storage.googleapis.com" // where Go's public proxy keeps large modules and toolchains
	foldersRegistryRule  = "ask net.connect %s --read-only --name " + noRule
	replacedRegistryRule = `ask net.connect %s --read-only --name replaced-registry --why "your %s is set to use %s, and a task's is not"`
)

const registryRules = `# Package registries can be read, and never published to.
# Any other connection asks (no-rule-lets-it-pass).
pass net.connect registry.yarnpkg.com repo.yarnpkg.com --read-only --name package-registries
pass net.connect crates.io index.crates.io static.crates.io --read-only --name package-registries
pass net.connect api.nuget.org globalcdn.nuget.org --read-only --name package-registries
pass net.connect pypi.org files.pythonhosted.org --read-only --name package-registries
pass net.connect rubygems.org index.rubygems.org --read-only --name package-registries
pass net.connect repo.maven.apache.org repo1.maven.org --read-only --name package-registries
pass net.connect plugins.gradle.org plugins-artifacts.gradle.org --read-only --name package-registries

# The versions that a project pins for rustup, uv and Gradle's wrapper.
pass net.connect static.rust-lang.org releases.astral.sh --read-only --name toolchain-downloads
pass net.connect services.gradle.org downloads.gradle.org --read-only --follow github.com --follow *.githubusercontent.com --name toolchain-downloads
`

const heldChangeRules = `
# Git would run these on your computer, at the next command.
deny git.hook * --name git-hooks --why "git would run it"
deny git.config * --name git-settings --why "git settings can run programs"
deny fs.change .git --name git-settings --why "git settings can run programs"

ask fs.change * --if masked --name masked-secrets --why "holds secrets that were masked in the copy"
ask fs.change * --if link --name links --why "a link can point anywhere"
ask fs.delete * --if mass --name mass-deletion --why "one of very many deletions"
ask git.ref * --if rewrite --name rewritten-refs --why "rewrites or deletes history"

ask fs.change package.json package-lock.json npm-shrinkwrap.json yarn.lock pnpm-lock.yaml pnpm-workspace.yaml --name manifests --why "decides what gets installed"
ask fs.change bun.lock bun.lockb bunfig.toml deno.json deno.jsonc deno.lock .npmrc .yarnrc .yarnrc.yml --name manifests --why "decides what gets installed"
ask fs.change go.mod go.sum go.work go.work.sum Cargo.toml Cargo.lock composer.json composer.lock --name manifests --why "decides what gets installed"
ask fs.change pyproject.toml setup.py setup.cfg requirements*.txt requirements/*.txt constraints*.txt Pipfile Pipfile.lock --name manifests --why "decides what gets installed"
ask fs.change poetry.lock uv.lock uv.toml pdm.lock pylock*.toml pip.conf environment.yml environment.yaml --name manifests --why "decides what gets installed"
ask fs.change Gemfile Gemfile.lock *.gemspec .bundle Podfile Podfile.lock Package.swift Package.resolved --name manifests --why "decides what gets installed"
ask fs.change pom.xml *.gradle *.gradle.kts gradle.properties gradle.lockfile *.versions.toml build.sbt --name manifests --why "decides what gets installed"
ask fs.change *.csproj *.fsproj *.vbproj Directory.*.props Directory.*.targets nuget.config packages.config packages.lock.json --name manifests --why "decides what gets installed"
ask fs.change mix.exs mix.lock pubspec.yaml pubspec.lock flake.nix flake.lock Brewfile .gitmodules --name manifests --why "decides what gets installed"

ask fs.change .github/workflows .github/actions .gitlab-ci.yml .gitlab .circleci .buildkite .ci .travis.yml .drone.yml .woodpecker* --name ci --why "CI runs it"
ask fs.change .gitea/workflows .forgejo/workflows Jenkinsfile azure-pipelines.yml bitbucket-pipelines.yml cloudbuild.yaml --name ci --why "CI runs it"
ask fs.change action.yml action.yaml CODEOWNERS .github/dependabot.yml renovate.json* --name ci --why "CI obeys it"

ask fs.change .claude .claude.json CLAUDE.md CLAUDE.local.md .mcp.json .codex AGENTS.md AGENTS.override.md .agents .kule --name agent-settings --why "agents run or obey it"
ask fs.change .gemini GEMINI.md .opencode opencode.json opencode.jsonc .cursor .cursorrules .windsurf .windsurfrules --name agent-settings --why "agents run or obey it"
ask fs.change .clinerules .roo .kiro .continue .aider* .github/copilot-instructions.md .github/instructions .github/prompts --name agent-settings --why "agents run or obey it"

ask fs.change .vscode *.code-workspace .idea .zed .devcontainer .devcontainer.json .helix --name editor-settings --why "editors run or obey it"
ask fs.change .exrc .vimrc .nvimrc .nvim.lua .lazy.lua .dir-locals.el --name editor-settings --why "editors run or obey it"

ask fs.change .husky .githooks .pre-commit-config.yaml lefthook*.y*ml .lefthook* .lintstagedrc* .gitattributes .gitconfig .lfsconfig --name tool-settings --why "git or its hooks run or obey it"
ask fs.change .gitignore --name tool-settings --why "decides what a review sees"
ask fs.change .envrc .env .env.* mise.toml mise.*.toml .mise* .tool-versions shell.nix default.nix rust-toolchain* --name tool-settings --why "tools run or obey it by themselves"
ask fs.change .bashrc .bash_profile .profile .zshrc .zprofile .zshenv .gdbinit .lldbinit .Rprofile .ripgreprc --name tool-settings --why "tools run or obey it by themselves"
ask fs.change Makefile GNUmakefile *.mk justfile .justfile Taskfile.y*ml Rakefile CMakeLists.txt build.rs .cargo --name tool-settings --why "build tools run it"
ask fs.change gradlew gradlew.bat gradle/wrapper mvnw mvnw.cmd .mvn .yarn/releases .yarn/plugins .pnp.* .pnpmfile.* binding.gyp --name tool-settings --why "build tools run it"
ask fs.change Dockerfile Dockerfile.* *.dockerfile Containerfile docker-compose*.y*ml compose.y*ml Vagrantfile --name tool-settings --why "build tools run it"
ask fs.change *.config.js *.config.[cm]js *.config.ts *.config.[cm]ts .eslintrc* .prettierrc* .babelrc* --name tool-settings --why "tools run or obey it by themselves"
ask fs.change conftest.py sitecustomize.py usercustomize.py *.pth tox.ini noxfile.py --name tool-settings --why "tools run or obey it by themselves"

ask fs.change * --if executable --name executables --why "becomes executable"
`

const balancedRules = `
pass fs.change * --name ordinary-files
pass git.ref * --name branches
`

const carefulRules = `
ask fs.change * --name careful --why "the careful policy holds every change"
ask git.ref * --name careful --why "the careful policy holds every change"
`
