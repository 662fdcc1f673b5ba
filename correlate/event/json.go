package event

import (
	"encoding/json"
	"fmt"
)

// Decode reads one line of JSON, as encoding/json wrote it from an Event.
func Decode(line []byte) (Event, error) {
	var h Header
	if err := json.Unmarshal(line, &h); err != nil {
		return nil, fmt.Errorf("decode event: %w", err)
	}
	var e Event
	switch h.Type {
	case TypeConnection:
		e = new(Connection)
	case TypeIncident:
		e = new(Incident)
	case TypeRetry:
		e = new(Retry)
	case TypeRequest:
		e = new(Request)
	case TypeNotice:
		e = new(Notice)
	default:
		return nil, fmt.Errorf("decode event: unknown type %q", h.Type)
	}
	if err := json.Unmarshal(line, e); err != nil {
		return nil, fmt.Errorf("decode %s: %w", h.Type, err)
	}
	return e, nil
}
