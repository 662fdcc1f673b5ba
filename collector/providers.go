package collector

import (
	"net/netip"
	"path"
	"slices"
)

// anthropicHost also takes Claude Code's telemetry, even when a relay takes its requests.
const anthropicHost = "api.anthropic.com"

// providers are the hosts of the companies that run models, as patterns of path.Match.
var providers = []string{
	anthropicHost,
	"api.openai.com", "*.openai.azure.com", "*.services.ai.azure.com",
	"generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "*aiplatform.googleapis.com",
	"bedrock-runtime*.amazonaws.com",
	"api.mistral.ai", "api.deepseek.com", "api.x.ai", "api.groq.com", "api.cohere.com",
	"api.together.xyz", "api.fireworks.ai", "api.cerebras.ai", "api.moonshot.ai", "api.moonshot.cn",
	"open.bigmodel.cn", "dashscope*.aliyuncs.com",
}

// knownRelays are public APIs that pass requests on to providers.
var knownRelays = []string{"openrouter.ai", "ai-gateway.vercel.sh", "gateway.ai.cloudflare.com"}

// anthropicRanges are the addresses at which Anthropic documents its API.
var anthropicRanges = []netip.Prefix{netip.MustParsePrefix("160.79.104.0/23"), netip.MustParsePrefix("2607:6bc0::/48")}

// bystanders are programs that agents start, and that inherit their proxy and base URL.
var bystanders = []string{
	"git", "git-*", "gh", "ssh", "npm*", "npx*", "pnpm*", "yarn*", "pip*", "uv", "cargo", "rustup", "go",
	"apt*", "http", "https", "dnf", "brew", "docker*", "mvn", "gradle", "gem", "bundle", "composer",
}

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		ok, _ := path.Match(pattern, name) // a malformed pattern matches nothing
		return ok || pattern == name
	})
}

// IsProvider says whether a host is a model provider's own, and no relay.
func IsProvider(host string) bool { return matchesAny(providers, host) }
