package api

// Format is the wire format of one API. Each adds itself to formats in its file.
type Format interface {
	// Match reports whether r asks this API for inference, and whether for a stream.
	Match(r *Request) (ok, stream bool)
	// Events is the answer as a stream.
	Events(Answer) []Event
	// Whole is the answer as one JSON body.
	Whole(Answer) string
	// Error is the body that goes with an error status.
	Error(status int) string
	// ErrorEvent says, inside a stream, that the server is overloaded.
	ErrorEvent() string
	// Ping is what the server sends to keep a quiet stream alive.
	Ping() string
	// Garbled is an event whose data is no JSON.
	Garbled() string
}

var formats []Format

// Answer is what a Format writes.
type Answer struct {
	// ID is unique to the request, and has no prefix.
	ID     string
	Model  string
	Blocks []Block
}

// CallsTool reports whether the answer ends in a tool call.
func (a Answer) CallsTool() bool {
	return len(a.Blocks) > 0 && a.Blocks[len(a.Blocks)-1].Kind == KindTool
}

// Event is one piece of a stream, framing included.
type Event struct {
	Data string
	// Reached is the stage that this event completes, or Nothing.
	Reached Stage
}
