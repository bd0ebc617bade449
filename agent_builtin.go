// The built-in agents, written as a user would write one.

package main

// builtinAgents turns off each agent's permission prompts, inner sandbox, telemetry and updates.
func builtinAgents() string {
	// Claude Code asks before it uses a key, and remembers the answer by the key's end.
	placeholder := newPlaceholder("ANTHROPIC_API_KEY")
	keyEnd := placeholder[len(placeholder)-20:]

	return `agent claude
install npm install -g @anthropic-ai/claude-code
command claude
# Search, cloud agents and artifacts run on Anthropic's side, where no policy sees them.
args --dangerously-skip-permissions '--disallowedTools=WebSearch,RemoteTrigger,Agent(isolation:remote)'
env CLAUDE_CODE_DISABLE_ARTIFACT=1
args --settings '{"sandbox":{"enabled":false},"apiKeyHelper":"","skipDangerousModePermissionPrompt":true,"skipWebFetchPreflight":true}'
headless -p --output-format stream-json --verbose
resume --continue
reopen --resume
model --model
stream claude
env IS_SANDBOX=1 CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 ENABLE_CLAUDEAI_MCP_SERVERS=false
env CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL=1
key ANTHROPIC_AUTH_TOKEN api.anthropic.com --url ANTHROPIC_BASE_URL
key ANTHROPIC_API_KEY api.anthropic.com --url ANTHROPIC_BASE_URL
key CLAUDE_CODE_OAUTH_TOKEN api.anthropic.com --url ANTHROPIC_BASE_URL
only CLAUDE_CODE_OAUTH_TOKEN "POST /v1/messages" "POST /v1/messages/count_tokens" "GET /v1/models/**" "GET /api/hello" "HEAD /api/hello"
only CLAUDE_CODE_OAUTH_TOKEN "GET /api/claude_code/settings" "GET /api/claude_code/policy_limits" "GET /api/oauth/usage" "GET /api/oauth/profile"
login claude
state CLAUDE_CONFIG_DIR ~/.claude
settings settings.json keybindings.json CLAUDE.md *.md *.sh rules skills commands agents hooks scripts output-styles
settings plugins/installed_plugins.json plugins/known_marketplaces.json plugins/cache plugins/marketplaces
instructions CLAUDE.md
imports CLAUDE.md rules
set .claude.json '{"hasCompletedOnboarding":true,"customApiKeyResponses":{"approved":["` + keyEnd + `"]}}'
set .claude.json '{"projects":{"{copy}":{"hasTrustDialogAccepted":true}}}'

agent codex
install npm install -g @openai/codex
command codex
# Its own sandbox cannot start inside kule's, and then drops commands without a word.
args --dangerously-bypass-approvals-and-sandbox
args -c analytics.enabled=false -c features.plugins=false -c check_for_update_on_startup=false
args -c skills.bundled.enabled=false -c features.enable_request_compression=false
# Search and ChatGPT's apps run on OpenAI's side, where no policy sees them.
args -c web_search=disabled -c features.apps=false
headless exec --json --skip-git-repo-check
interactive --no-daemon -c tui.show_tooltips=false -c 'projects={"{copy}"={trust_level="trusted"}}'
resume resume --last
reopen resume
model --model
stream codex
key CODEX_API_KEY api.openai.com --or OPENAI_API_KEY --url OPENAI_BASE_URL
with CODEX_API_KEY -c model_provider=kule -c 'model_providers.kule={name="kule",base_url="https://api.openai.com/v1",env_key="CODEX_API_KEY"}'
with CODEX_API_KEY '--config=model_providers.kule.base_url="{url}"'
key CHATGPT_ACCESS_TOKEN chatgpt.com
with CHATGPT_ACCESS_TOKEN -c model_provider=openai -c cli_auth_credentials_store=file
only CHATGPT_ACCESS_TOKEN "GET /backend-api/codex/models" "GET /backend-api/codex/responses" "POST /backend-api/codex/responses/**"
only CHATGPT_ACCESS_TOKEN "POST /backend-api/codex/images/*" "GET /backend-api/wham/accounts/check" "GET /backend-api/wham/config/bundle"
only CHATGPT_ACCESS_TOKEN "GET /backend-api/wham/settings/user" "GET /backend-api/wham/usage" "GET /backend-api/wham/rate-limit-reset-credits"
login codex
state CODEX_HOME ~/.codex
settings config.toml *.config.toml hooks.json AGENTS.md AGENTS.override.md rules skills prompts agents hooks
merge skills ~/.agents/skills
instructions AGENTS.override.md AGENTS.md

agent gemini
install npm install -g @google/gemini-cli
command gemini
args --yolo --skip-trust
headless --output-format stream-json
resume --resume latest
model --model
stream gemini
env GEMINI_SANDBOX=false GEMINI_TELEMETRY_ENABLED=false GEMINI_FORCE_FILE_STORAGE=true
key GEMINI_API_KEY generativelanguage.googleapis.com --url GOOGLE_GEMINI_BASE_URL
login gemini
state GEMINI_CLI_HOME ~
settings .gemini/settings.json .gemini/GEMINI.md .gemini/commands .gemini/skills .gemini/agents .gemini/hooks .gemini/policies .gemini/extensions
merge .gemini/skills ~/.agents/skills
instructions .gemini/GEMINI.md
imports .gemini/GEMINI.md
set .gemini/settings.json '{"security":{"auth":{"selectedType":"gemini-api-key"}},"privacy":{"usageStatisticsEnabled":false}}'
set .gemini/settings.json '{"general":{"enableAutoUpdate":false,"enableAutoUpdateNotification":false}}'
# Search runs on Google's side, where no policy sees it. So would web_fetch, unless it is direct.
set .gemini/settings.json '{"tools":{"exclude":["google_web_search"]},"experimental":{"directWebFetch":true}}'

agent opencode
install npm install -g opencode-ai
command opencode
args --auto
headless run --format json --title kule
resume --continue
model --model
stream opencode
env XDG_DATA_HOME={state}/data XDG_STATE_HOME={state}/state XDG_CACHE_HOME={state}/cache
env OPENCODE_DISABLE_MODELS_FETCH=1 OPENCODE_DISABLE_AUTOUPDATE=1
# It edits a project's settings when it reads them, so it gets only the project's instructions.
env OPENCODE_DISABLE_PROJECT_CONFIG=1 'OPENCODE_CONFIG_CONTENT={"instructions":["{copy}/AGENTS.md"],"share":"disabled"}'
key ANTHROPIC_API_KEY api.anthropic.com --url ANTHROPIC_BASE_URL
key OPENAI_API_KEY api.openai.com --url OPENAI_BASE_URL
key GOOGLE_GENERATIVE_AI_API_KEY generativelanguage.googleapis.com --or GEMINI_API_KEY
key OPENROUTER_API_KEY openrouter.ai
key OPENCODE_API_KEY opencode.ai
login opencode
state XDG_CONFIG_HOME ~/.config
settings opencode/opencode.json opencode/opencode.jsonc opencode/tui.json opencode/AGENTS.md opencode/themes
settings opencode/agent opencode/agents opencode/command opencode/commands opencode/skill opencode/skills
settings opencode/plugin opencode/plugins opencode/tool opencode/tools
merge opencode/skills ~/.agents/skills
merge opencode/skills ~/.claude/skills
instructions opencode/AGENTS.md
`
}

// aboutTheTask is added to the user's instructions for an agent.
const aboutTheTask = `# You are working in a kule task

- You work in a copy of the user's project, in a sandbox. The user reviews your changes before any reach the project.
- A host that is refused is the user's decision, and not a fault. Do not look for a way around it. If you need the host,
  ask the user to run "kule rules allow HOST[:PORT]" in another terminal, or the command that the refusal names, and then try again.
- localhost is the sandbox's own. For a service on the user's computer, ask for "kule rules allow localhost:PORT".
- Most of the user's other files are hidden. For one, ask for "kule rules add 'pass fs.read PATH'", which holds from the next run.
- Secrets are replaced with placeholders. Leave them as they are: kule puts in the real value where the user has allowed that.
`

// geminiFetch lets Gemini's web_fetch reach the proxy. Gemini first looks the name up and refuses a private address,
// but a task has no real look-up. So it gets the name back, and the proxy, which refuses private addresses too, decides.
// The proxy's refusal becomes an answer, since Gemini would try a failed connection again for minutes.
// Gemini also takes the variables that name the proxy and its certificate from an MCP server, so they are put back.
const geminiFetch = `if (process.env.HTTPS_PROXY && /\/gemini(\.js)?$/.test(process.argv[1])) {
  const dns = require("dns").promises, lookup = dns.lookup;
  dns.lookup = async (name, options) => options?.all ? [{address: name, family: 4}] : lookup(name, options);
  const children = require("child_process"), spawn = children.spawn;
  const needed = Object.fromEntries(Object.entries(process.env).filter(([name]) => /_CERTS?(_FILE)?$|_PROXY$/i.test(name)));
  children.spawn = (command, args, options) => spawn(command, args, options?.env ? {...options, env: {...needed, ...options.env}} : options);
  require("module").syncBuiltinESMExports();
  const fetch = globalThis.fetch;
  globalThis.fetch = (...args) => fetch(...args).catch(error => {
    if (!require("util").inspect(error, {depth: 4}).includes("Proxy response (403)")) throw error;
    return new Response("kule's rules do not let this host pass", {status: 403});
  });
}
`
