package api

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"maps"
	mathrand "math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Exchange is a request and the response under way.
type Exchange struct {
	Request *Request

	w      http.ResponseWriter
	zip    compressor
	conn   net.Conn
	format Format
	step   Step
	// left and closed end every wait: the client has gone, or the server.
	left, closed <-chan struct{}
	ended        bool
	// late is how far the events are behind their pace.
	late time.Duration
}

// Write sends data at once.
func (x *Exchange) Write(data string) {
	if x.queue(data) != nil || http.NewResponseController(x.w).Flush() != nil {
		x.ended = true
	}
}

// queue adds data to what the next Write, or the response's end, sends.
func (x *Exchange) queue(data string) error {
	if x.zip == nil || data == "" {
		_, err := io.WriteString(x.w, data)
		return err
	}
	if _, err := io.WriteString(x.zip, data); err != nil {
		return err
	}
	return x.zip.Flush()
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
	if seed := x.step.Style.Seed; seed != 0 {
		answer.Random = mathrand.New(mathrand.NewPCG(seed, 0))
	}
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
	case !x.Sleep(x.step.Wait), !x.reach(Nothing):
	case x.step.Status != 0:
		x.whole(x.step.Status, cmp.Or(x.step.Body, x.format.Error(x.step.Status)))
	case x.Request.Stream && x.step.Events != nil:
		x.stream(x.step.Events)
	case x.Request.Stream:
		x.stream(x.format.Events(answer))
	default:
		x.whole(http.StatusOK, x.format.Whole(answer))
	}
}

func (x *Exchange) setHeader(id string) {
	h := x.w.Header()
	h.Set("Content-Type", "application/json")
	if x.Request.Stream && x.step.Status == 0 {
		h.Set("Content-Type", "text/event-stream; charset=utf-8")
		h.Set("Cache-Control", "no-cache")
	}
	x.step.Style.Head.fill(h, id)
	maps.Copy(h, x.step.Header)
}

func (x *Exchange) whole(status int, body string) {
	var packed strings.Builder
	if zip := x.step.Style.Encoding.compress(&packed, x); zip != nil {
		_, _ = io.WriteString(zip, body)
		zip.Close()
		body = packed.String()
	}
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
	if x.zip = x.step.Style.Encoding.compress(x.w, x); x.zip != nil {
		defer x.zip.Close()
	}
	x.Write("")
	if !x.reach(Headers) {
		return
	}
	for i, e := range events {
		left := len(events) - i
		if x.step.MergeEnd && x.step.Fault == nil && left <= closingEvents {
			_ = x.queue(e.Data)
			continue
		}
		if burst := x.step.Style.Seed != 0 && left < closingEvents; !burst && !x.keepPace() {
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

// keepPace waits for the next event's time. A sleep that has run over on a busy machine shortens the next.
func (x *Exchange) keepPace() bool {
	wait := x.step.Pace - min(x.late, x.step.Pace/2)
	began := time.Now()
	awake := x.Sleep(wait)
	x.late += time.Since(began) - x.step.Pace
	return awake
}
