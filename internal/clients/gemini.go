package clients

import "streamwatch/correlate/observe"

func describeGemini(p *process, out *observe.Process) {
	out.APIs = apiOr("GOOGLE_GEMINI_BASE_URL", getenv(p.Environ, "GOOGLE_GEMINI_BASE_URL"), "generativelanguage.googleapis.com")
	out.Proxies = proxiesIn(p.Environ)
}

func followGemini(*subscriber) source { return nil }
