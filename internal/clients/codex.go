package clients

import "streamwatch/correlate/observe"

func describeCodex(p *process, out *observe.Process) {
	out.APIs = apiOr("OPENAI_BASE_URL", getenv(p.Environ, "OPENAI_BASE_URL"), "api.openai.com")
	out.Proxies = proxiesIn(p.Environ)
}

func followCodex(*subscriber) source { return nil }
