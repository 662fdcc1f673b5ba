package main

type group struct {
	Name  string `yaml:"name"`
	Rules []rule `yaml:"rules"`
}

type rule struct {
	Record      string      `yaml:"record,omitempty"`
	Alert       string      `yaml:"alert,omitempty"`
	Expr        string      `yaml:"expr"`
	For         string      `yaml:"for,omitempty"`
	Labels      labels      `yaml:"labels,omitempty"`
	Annotations annotations `yaml:"annotations,omitempty"`
}

type labels struct {
	Severity string `yaml:"severity"`
	Reason   string `yaml:"reason,omitempty"`
}

type annotations struct {
	Summary     string `yaml:"summary"`
	Description string `yaml:"description"`
}

const (
	incidents = "instance:streamwatch_incidents:increase15m"
	stalls    = "instance:streamwatch_stalls:increase15m"
	requests  = "instance:streamwatch_requests:increase15m"

	troubled = `count by (endpoint) (sum by (endpoint, instance) (` + incidents + `{party="upstream", observer!="proxy"}) > 0)`
	active   = `count by (endpoint) (sum by (endpoint, instance) (` + requests + `{observer!="proxy"} > 0 or ` + incidents + `{observer!="proxy"} > 0))`
)

var warning = labels{Severity: "warning"}

// One group, so that each alert sees what was recorded in the same evaluation.
var groups = []group{{Name: "streamwatch", Rules: []rule{
	{Record: incidents, Expr: grew("streamwatch_incidents_total", "15m")},
	{Record: stalls, Expr: grew("streamwatch_stalls_total", "15m")},
	{Record: requests, Expr: grew("streamwatch_requests_total", "15m")},
	{
		Record: "endpoint:streamwatch_first_byte_seconds:p99_15m",
		Expr:   `histogram_quantile(0.99, sum by (le, endpoint) (rate(streamwatch_first_byte_seconds_bucket{observer!="proxy"}[15m])))`,
	},
	{
		Alert:  "StreamwatchStallOnEveryRetry",
		Expr:   `sum without (attempt) (` + stalls + `{attempt="3+"} > 0 and ignoring (attempt) ` + stalls + `{attempt="2"} > 0)`,
		Labels: warning,
		Annotations: annotations{
			Summary:     "Requests from {{ $labels.instance }} to {{ $labels.endpoint }} stall on every retry.",
			Description: "Retrying does not help. Run `streamwatch why` on that host.",
		},
	},
	{
		Alert:  "StreamwatchInterference",
		Expr:   incidents + `{party=~"firewall|vpn|proxy"} > 0`,
		Labels: warning,
		Annotations: annotations{
			Summary:     "A {{ $labels.party }} breaks connections from {{ $labels.instance }} to {{ $labels.endpoint }}: {{ $labels.cause }}.",
			Description: "The fault is on the way, not at the provider. `streamwatch report` on that host gives the evidence.",
		},
	},
	{
		Alert:  "StreamwatchUpstreamTrouble",
		Expr:   troubled + " >= 2 and " + troubled + " >= 0.25 * " + active,
		Labels: warning,
		Annotations: annotations{
			Summary:     "{{ $labels.endpoint }} is failing for {{ $value }} hosts.",
			Description: "At least a quarter of the hosts that use it had upstream incidents. Check the provider's status page.",
		},
	},
	{
		Alert:  "StreamwatchBlind",
		Expr:   `up == 0 and on (job, instance) last_over_time(streamwatch_build_info{observer!="run"}[1d])`,
		For:    "5m",
		Labels: labels{Severity: "warning", Reason: "down"},
		Annotations: annotations{
			Summary:     "streamwatch on {{ $labels.instance }} does not answer.",
			Description: "Run `systemctl status streamwatch` on that host.",
		},
	},
	{
		Alert:  "StreamwatchBlind",
		Expr:   `increase(streamwatch_lost_events_total[15m]) > 0`,
		Labels: labels{Severity: "warning", Reason: "lost_events"},
		Annotations: annotations{
			Summary:     "streamwatch on {{ $labels.instance }} misses events.",
			Description: "It gives no verdict on connections that it saw in part. Its log says what it missed.",
		},
	},
	{
		Alert:  "StreamwatchHistoryNotSaved",
		Expr:   `streamwatch_history_saving == 0`,
		For:    "5m",
		Labels: warning,
		Annotations: annotations{
			Summary:     "streamwatch on {{ $labels.instance }} cannot save its history.",
			Description: "It keeps watching. Check the free space under /var/lib/streamwatch.",
		},
	},
}}}
