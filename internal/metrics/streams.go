package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"streamwatch/correlate/event"
)

// streamCollector counts the watched connections at each scrape.
type streamCollector struct {
	metrics          *Metrics
	streams, stalled *prometheus.Desc
}

func newStreamCollector(m *Metrics) streamCollector {
	return streamCollector{
		metrics: m,
		streams: prometheus.NewDesc("streams", "Watched connections now.", []string{"phase"}, nil),
		stalled: prometheus.NewDesc("streams_stalled", "Streams that are stalled now.", []string{"endpoint"}, nil),
	}
}

func (c streamCollector) Describe(descs chan<- *prometheus.Desc) {
	descs <- c.streams
	descs <- c.stalled
}

func (c streamCollector) Collect(out chan<- prometheus.Metric) {
	phases := map[event.Phase]int{
		event.Connecting: 0, event.Handshake: 0, event.Uploading: 0, event.Waiting: 0,
		event.Streaming: 0, event.Stalled: 0, event.Idle: 0,
	}
	stalled := map[string]int{other: 0}
	streams := c.metrics.options.Streams()
	c.metrics.mu.Lock()
	for endpoint := range c.metrics.endpoints.used {
		stalled[endpoint] = 0
	}
	for i := range streams {
		phases[streams[i].Phase]++
		if streams[i].Phase == event.Stalled {
			stalled[c.metrics.endpoint(streams[i].Host)]++
		}
	}
	c.metrics.mu.Unlock()
	for phase, n := range phases {
		out <- prometheus.MustNewConstMetric(c.streams, prometheus.GaugeValue, float64(n), string(phase))
	}
	for endpoint, n := range stalled {
		out <- prometheus.MustNewConstMetric(c.stalled, prometheus.GaugeValue, float64(n), endpoint)
	}
}
