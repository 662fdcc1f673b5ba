package main

const (
	// A daemon counts what a proxy reports to it, so the proxies would count twice.
	fleet selection = `observer!="proxy", endpoint=~"$endpoint"`
	host  selection = `observer="daemon", instance="$instance"`
	proxy selection = `observer="proxy", instance=~"$instance"`

	us   = `party=~"firewall|network|vpn|proxy|client"`
	them = `party="upstream"`
	// atFault leaves out the pauses of a model that thinks.
	atFault = `party!="none"`
)

var boards = []board{
	{
		name: "fleet", title: "streamwatch: is it us or them?",
		variable: variable{name: "endpoint", from: `streamwatch_requests_total{observer!="proxy"}`, multi: true},
		panels: []panel{
			number("Us", "Incidents on our side: firewall, network, VPN, proxy or client.", "none", fleet.and(us).total("incidents_total", "")),
			number("Them", "Incidents at the provider or relay.", "none", fleet.and(them).total("incidents_total", "")),
			number("Stalled now", "Streams that are stalled at this moment.", "none", sumBy("", fleet.of("streams_stalled"))),
			number("Time lost", "From the onset of each incident to the resend, recovery or end.", "s", fleet.and(atFault).total("lost_seconds_total", "")),
			bars("Incidents by party", "Who had to act.", query{fleet.and(atFault).perStep("incidents_total", "party"), "{{party}}"}),
			bars("Hosts with upstream incidents", "Many hosts at once point to the provider; one alone points to its path or its conversation.",
				query{"count by (endpoint) (" + fleet.and(them).perStep("incidents_total", "endpoint, instance") + " > 0)", "{{endpoint}}"}),
			ranking("By cause", "Incidents in the time range.", fleet.and(atFault).total("incidents_total", "party, cause"), "{{party}}: {{cause}}"),
			ranking("By endpoint", "Incidents in the time range.", fleet.and(atFault).total("incidents_total", "endpoint, party"), "{{endpoint}}: {{party}}"),
			ranking("By host", "Incidents in the time range.", fleet.and(atFault).total("incidents_total", "instance, party"), "{{instance}}: {{party}}"),
			lines("Requests", "Finished attempts, healthy or not.", "reqps", query{fleet.rate("requests_total", "endpoint"), "{{endpoint}}"}),
			bars("Retries and banners", "What users felt.", felt(fleet)...),
			lines("First byte", "From the end of the request to the first byte of the answer.", "s", spread(fleet, "first_byte_seconds")...),
			lines("Longest gap", "The longest silence within each answer. Claude Code shows its banner at 20 s.", "s", spread(fleet, "longest_gap_seconds")...),
		},
	},
	{
		name: "host", title: "streamwatch: one host",
		variable: variable{name: "instance", from: `streamwatch_build_info{observer="daemon"}`},
		panels: []panel{
			number("Incidents", "Settled incidents with someone at fault.", "none", host.and(atFault).total("incidents_total", "")),
			number("Stalled now", "`streamwatch why` on the host explains them.", "none", sumBy("", host.of("streams_stalled"))),
			number("Time lost", "From the onset of each incident to the resend, recovery or end.", "s", host.and(atFault).total("lost_seconds_total", "")),
			number("Events missed", "Above zero, streamwatch could not keep up, and gave no verdict on what it missed.", "none", host.total("lost_events_total", "")),
			bars("Incidents by cause", "Settled incidents.", query{host.and(atFault).perStep("incidents_total", "party, cause"), "{{party}}: {{cause}}"}),
			bars("Retries and banners", "What users felt.", felt(host)...),
			lines("Streams", "Watched connections by phase.", "none", query{sumBy("phase", host.of("streams")), "{{phase}}"}),
			lines("Requests", "Finished attempts, healthy or not.", "reqps", query{host.rate("requests_total", "endpoint"), "{{endpoint}}"}),
			lines("Connect", "One round trip to the server or the proxy.", "s", spread(host, "connect_seconds")...),
			lines("TLS handshake", "Much longer than the connect: something inspects or delays it.", "s", spread(host, "handshake_seconds")...),
			lines("First byte", "From the end of the request to the first byte of the answer.", "s", spread(host, "first_byte_seconds")...),
			lines("Longest gap", "The longest silence within each answer.", "s", spread(host, "longest_gap_seconds")...),
			lines("Traffic", "Counted when each attempt ends.", "Bps",
				query{host.rate("sent_bytes_total", ""), "sent"}, query{host.rate("received_bytes_total", ""), "received"}),
			lines("Retransmits", "TCP segments sent again: loss on the way out.", "pps", query{host.rate("retransmits_total", "endpoint"), "{{endpoint}}"}),
			cpu(`instance="$instance"`, host),
			memory(`instance="$instance"`, host),
		},
	},
	{
		name: "proxy", title: "streamwatch: the proxy",
		variable: variable{name: "instance", from: `streamwatch_build_info{observer="proxy"}`, multi: true},
		panels: []panel{
			number("Incidents", "Attempts that failed between the proxy and the API.", "none", proxy.and(atFault).total("incidents_total", "")),
			number("Retries", "Requests sent again.", "none", proxy.total("retries_total", "")),
			number("Given up", "Failures that the retry core passed on to the client.", "none", proxy.and(`action="abort"`).total("decisions_total", "")),
			number("Time lost", "From the onset of each incident to the resend, recovery or end.", "s", proxy.and(atFault).total("lost_seconds_total", "")),
			bars("Decisions", "What the retry core decided, and why.", query{proxy.perStep("decisions_total", "action, reason"), "{{action}}: {{reason}}"}),
			bars("Incidents by cause", "Settled incidents.", query{proxy.and(atFault).perStep("incidents_total", "party, cause"), "{{party}}: {{cause}}"}),
			lines("Requests", "Finished attempts, healthy or not.", "reqps", query{proxy.rate("requests_total", "endpoint"), "{{endpoint}}"}),
			lines("Traffic", "Counted when each attempt ends.", "Bps",
				query{proxy.rate("sent_bytes_total", ""), "sent"}, query{proxy.rate("received_bytes_total", ""), "received"}),
			lines("First byte", "From the end of the request to the first byte of the answer.", "s", spread(proxy, "first_byte_seconds")...),
			lines("Longest gap", "The longest silence within each answer.", "s", spread(proxy, "longest_gap_seconds")...),
			cpu(`instance=~"$instance"`, proxy),
			memory(`instance=~"$instance"`, proxy),
		},
	},
}

func felt(s selection) []query {
	return []query{{s.perStep("retries_total", ""), "retries"}, {s.perStep("banners_total", ""), "banners"}}
}

func spread(s selection, histogram string) []query {
	return []query{
		{s.quantile(.5, histogram, "endpoint"), "{{endpoint}} median"},
		{s.quantile(.99, histogram, "endpoint"), "{{endpoint}} 99%"},
	}
}

func cpu(instance string, s selection) panel {
	return lines("Own CPU", "The share of one core that the process takes.", "percentunit",
		query{"rate(process_cpu_seconds_total{" + instance + "}[$__rate_interval]) and on (job, instance) " + s.of("build_info"), "{{instance}}"})
}

func memory(instance string, s selection) panel {
	return lines("Own memory", "The resident size of the process.", "bytes",
		query{"process_resident_memory_bytes{" + instance + "} and on (job, instance) " + s.of("build_info"), "{{instance}}"})
}
