package collector

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"streamwatch/collector/head"
	"streamwatch/correlate/observe"
)

// maxURLs is more than any command line of a single request holds.
const maxURLs = 16

var (
	// curl's options that name a proxy, and those with which it may leave a connection idle.
	curlProxyOptions  = []string{"-x", "--proxy", "--socks5", "--socks5-hostname", "--socks4", "--socks4a"}
	curlRepeatOptions = []string{"--rate", "--next", "-:", "-K", "--config", "-Z", "--parallel"}
)

// readArguments takes the hosts that a command line names. They name a
// connection that fails before it can say whom it is for.
func readArguments(p *program, args []string) {
	curl, repeats := p.Name == "curl", false
	for i, arg := range args {
		if option, value, ok := strings.Cut(arg, "="); ok && strings.HasPrefix(option, "--") && strings.Contains(value, "://") {
			arg = value
		}
		switch {
		case curl && i > 0 && slices.Contains(curlProxyOptions, args[i-1]):
			_, address, found := strings.Cut(arg, "://")
			if !found {
				address = arg
			}
			if e, ok := endpoint("//"+address, 1080); ok {
				e.Setting = args[i-1]
				p.Proxies = append(p.Proxies, e)
			}
		case strings.HasPrefix(arg, "http://"), strings.HasPrefix(arg, "https://"):
			if e, ok := endpoint(arg, 0); ok && len(p.urls) < maxURLs {
				p.urls = append(p.urls, e)
			}
			repeats = repeats || strings.ContainsAny(arg, "[{")
		default:
			repeats = repeats || slices.Contains(curlRepeatOptions, arg)
		}
	}
	p.Resends = curl && slices.Contains(args, "--retry")
	p.OneRequest = curl && len(p.urls) == 1 && !repeats
}

func endpoint(address string, port uint16) (observe.Endpoint, bool) {
	u, err := url.Parse(address)
	if err != nil || u.Hostname() == "" {
		return observe.Endpoint{}, false
	}
	given, _ := strconv.ParseUint(u.Port(), 10, 16)
	if u.Scheme == "http" {
		port = 80
	}
	return observe.Endpoint{Scheme: u.Scheme, Host: head.Name(u.Hostname()), Port: cmp.Or(uint16(given), port, 443)}, true
}
