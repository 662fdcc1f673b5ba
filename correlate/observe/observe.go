// Package observe defines what the correlator is told: by the kernel, by the
// clients' own files and by probes. A recording is a list of these.
package observe

import "time"

// Observation is one fact and when it was learned. At most one of its pointers
// is set; with none, it only says that time has passed.
type Observation struct {
	Time    time.Time `json:"time"`
	Process *Process  `json:"process,omitempty"`
	Attempt *Attempt  `json:"attempt,omitempty"`
	Outcome *Outcome  `json:"outcome,omitempty"`
}
