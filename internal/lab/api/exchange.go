package api

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"time"
)

// Exchange is a request and the response under way.
type Exchange struct {
	Request *Request

	w      http.ResponseWriter
	conn   net.Conn
	format Format
	step   Step
	// left and closed end every wait: the client has gone, or the server.
	left, closed <-chan struct{}
	ended        bool
}

// Write sends data at once.
func (x *Exchange) Write(data string) {
	_, err := io.WriteString(x.w, data)
	if err != nil || http.NewResponseController(x.w).Flush() != nil {
		x.ended = true
	}
}

// Sleep waits for d, and reports whether the response can go on.
func (x *Exchange) Sleep(d time.Duration) bool {
	if d > 0 {
		over := make(chan struct{})
		defer time.AfterFunc(d, func() { close(over) }).Stop()
		x.Await(over)
	}
	return !x.ended
}

// Await waits until release is closed or the client leaves.
func (x *Exchange) Await(release <-chan struct{}) {
	select {
	case <-release:
	case <-x.left:
		x.ended = true
	case <-x.closed:
		x.ended = true
	}
}

func (x *Exchange) connection() net.Conn {
	if x.conn == nil {
		conn, _, err := http.NewResponseController(x.w).Hijack()
		if err != nil {
			panic("api: a fault on HTTP/2 needs ConnContext: " + err.Error())
		}
		x.conn = conn
	}
	return x.conn
}

// reach runs the step's fault if it is due, and reports whether the response goes on.
func (x *Exchange) reach(stage Stage) bool {
	if fault := x.step.Fault; fault != nil && x.step.At == stage && !x.ended {
		x.step.Fault = nil
		fault(x)
	}
	return !x.ended
}

func (x *Exchange) play() {
	answer := Answer{ID: "01" + rand.Text()[:22], Model: x.Request.Model, Blocks: slices.Clone(x.step.Blocks)}
	if answer.Blocks == nil {
		answer.Blocks = Usual()
	}
	for i, b := range answer.Blocks {
		if b.Kind == KindTool && b.ID == "" {
			answer.Blocks[i].ID = fmt.Sprintf("toolu_%s%d", answer.ID, i)
		}
	}
	x.setHeader(answer.ID)
	switch {
	case !x.reach(Nothing):
	case x.step.Status != 0:
		x.whole(x.step.Status, cmp.Or(x.step.Body, x.format.Error(x.step.Status)))
	case x.Request.Stream:
		x.stream(x.format.Events(answer))
	default:
		x.whole(http.StatusOK, x.format.Whole(answer))
	}
}

// setHeader gives the response a head of the size that a provider's has.
func (x *Exchange) setHeader(id string) {
	h := x.w.Header()
	h.Set("Content-Type", "application/json")
	if x.Request.Stream && x.step.Status == 0 {
		h.Set("Content-Type", "text/event-stream; charset=utf-8")
		h.Set("Cache-Control", "no-cache")
	}
	h.Set("Request-Id", "req_"+id)
	h.Set("Strict-Transport-Security", "max-age=31536000; includeSubDomains; preload")
	h.Set("X-Robots-Tag", "none")
	maps.Copy(h, x.step.Header)
}

func (x *Exchange) whole(status int, body string) {
	x.w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	x.w.WriteHeader(status)
	if x.step.Fault != nil {
		sent := 0
		if x.step.At > Headers {
			sent = len(body) / 2
		}
		x.Write(body[:sent])
		if body = body[sent:]; !x.reach(x.step.At) {
			return
		}
	}
	_, _ = io.WriteString(x.w, body)
}

// closingEvents is how many events a server writes together when the model has finished.
const closingEvents = 3

func (x *Exchange) stream(events []Event) {
	x.Write("")
	if !x.reach(Headers) {
		return
	}
	for i, e := range events {
		if x.step.MergeEnd && x.step.Fault == nil && i >= len(events)-closingEvents {
			_, _ = io.WriteString(x.w, e.Data)
			continue
		}
		if !x.Sleep(x.step.Pace) {
			return
		}
		x.Write(e.Data)
		if !x.reach(e.Reached) {
			return
		}
	}
	if x.step.Fault != nil {
		panic(fmt.Sprintf("api: the answer has no stage %s for its fault", x.step.At))
	}
}
