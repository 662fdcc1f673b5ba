package store

import (
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"

	"streamwatch/correlate/event"
)

const (
	// queueLength absorbs a thousand streams that fail at once while a commit waits for the disk.
	queueLength = 8192
	// maxBacklog bounds the events that wait in memory for a disk with room.
	maxBacklog = 2000
	// Timings are committed together, so that a busy host writes once a second.
	timingDelay = time.Second
	maxTimings  = 1000
	// retryAfter is the pause after a failed write.
	retryAfter = 5 * time.Second
	// The limits are checked after so many events, and on a quiet host after so long.
	pruneAfterEvents = 1000
	pruneAfter       = time.Hour
)

// Config says where a Keeper stores, what, and how much.
type Config struct {
	Dir     string
	MaxAge  time.Duration
	MaxSize int64
	// Timings also stores those of healthy requests, and opens the file at once.
	// Without it no file is made until something goes wrong.
	Timings bool
	// Recording is the file to which the observations are being saved, if any.
	Recording string
}

// Keeper stores each event before it hands it on, so that nothing reported can
// be lost. When the disk fails it says so in a notice and keeps handing on.
type Keeper struct {
	config Config
	writer writer
	next   func(event.Event)
	queue  chan event.Event
	done   chan struct{}

	// These belong to the goroutine.
	db         *sql.DB
	file       os.FileInfo
	generation int
	presence   *os.File
	timings    []event.Event
	unpruned   int
	failed     time.Time

	mu      sync.Mutex
	backlog []event.Event
	trouble string
}

// Keep starts a Keeper. It calls next from one goroutine, in order.
func Keep(config Config, next func(event.Event)) *Keeper {
	k := &Keeper{
		config: config,
		writer: writer{token: rand.Int64N(1 << 62), recording: config.Recording, timings: config.Timings},
		next:   next,
		queue:  make(chan event.Event, queueLength),
		done:   make(chan struct{}),
	}
	go k.run()
	return k
}

// Event takes an event, from any goroutine.
func (k *Keeper) Event(e event.Event) {
	if in, ok := e.(*event.Incident); ok {
		own := *in // The sender may go on revising it.
		own.Evidence, own.RuledOut = slices.Clone(in.Evidence), slices.Clone(in.RuledOut)
		own.Path, own.Timeline, own.Packets = slices.Clone(in.Path), slices.Clone(in.Timeline), slices.Clone(in.Packets)
		e = &own
	}
	k.queue <- e
}

// Close stores and hands on what is queued. No call of Event may follow.
func (k *Keeper) Close() {
	close(k.queue)
	<-k.done
}

// Healthy reports whether the last write succeeded.
func (k *Keeper) Healthy() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.trouble == ""
}

// Read answers a query from the file and from what could not be written to it.
func (k *Keeper) Read(q Query) (Result, error) {
	k.mu.Lock()
	backlog, trouble := slices.Clone(k.backlog), k.trouble
	k.mu.Unlock()
	stored, err := Read(k.config.Dir, q)
	if trouble == "" {
		return stored, err
	}
	stored.Warnings = append(stored.Warnings, trouble)
	memory, err := connect("backlog", "mode=memory")
	if err != nil {
		return Result{}, err
	}
	defer memory.Close()
	if err := prepare(memory); err != nil {
		return Result{}, err
	}
	if err := k.writer.put(memory, backlog); err != nil {
		return Result{}, err
	}
	waiting, err := read(memory, q, func(int64) bool { return true })
	return Merge(q, waiting, stored), err
}

func (k *Keeper) run() {
	defer close(k.done)
	if k.config.Timings {
		k.save(nil)
	}
	chores := time.NewTimer(k.nextChores())
	defer chores.Stop()
	due := time.Now().Add(k.nextChores())
	for {
		select {
		case e, ok := <-k.queue:
			if !ok {
				k.finish()
				return
			}
			batch := []event.Event{e}
			for range len(k.queue) {
				batch = append(batch, <-k.queue)
			}
			k.take(batch)
		case <-chores.C:
			k.chores()
			due = time.Now().Add(pruneAfter + time.Second)
		}
		if wait := k.nextChores(); wait < time.Until(due) {
			due = time.Now().Add(wait)
			chores.Reset(wait)
		}
	}
}

func (k *Keeper) nextChores() time.Duration {
	switch {
	case !k.failed.IsZero():
		return retryAfter
	case k.unpruned >= pruneAfterEvents:
		return 0
	case len(k.timings) > 0:
		return timingDelay
	}
	return pruneAfter
}

func (k *Keeper) take(batch []event.Event) {
	var urgent []event.Event
	for _, e := range batch {
		switch e := e.(type) {
		case *event.Incident, *event.Retry:
			urgent = append(urgent, e)
		case *event.Request:
			if e.Incident != "" {
				urgent = append(urgent, e)
			} else if k.config.Timings {
				k.timings = append(k.timings, e)
			}
		}
	}
	if len(urgent) > 0 || len(k.timings) >= maxTimings {
		k.save(urgent)
	}
	for _, e := range batch {
		k.next(e)
	}
}

func (k *Keeper) chores() {
	switch {
	case !k.failed.IsZero() || len(k.timings) > 0 && k.unpruned < pruneAfterEvents:
		k.save(nil)
	case k.db != nil:
		more, err := prune(k.db, time.Now().Add(-k.config.MaxAge), k.config.MaxSize)
		k.unpruned = 0
		switch {
		case isDamage(err):
			k.closeFile() // The next write finds the damage, and moves on.
		case err != nil:
			k.fail(err)
		case more:
			k.unpruned = pruneAfterEvents
		}
	}
}

func (k *Keeper) finish() {
	if len(k.backlog) > 0 || len(k.timings) > 0 {
		k.failed = time.Time{}
		k.save(nil)
	}
	k.closeFile()
	k.presence.Close()
}

func (k *Keeper) closeFile() {
	if k.db != nil {
		k.db.Close()
		k.db = nil
	}
}

// save writes the backlog, then events, then the waiting timings. Timings that
// cannot be written are dropped; the rest joins the backlog.
func (k *Keeper) save(events []event.Event) {
	events = slices.Concat(k.backlog, events)
	all := slices.Concat(events, k.timings)
	k.timings = nil
	if time.Since(k.failed) >= retryAfter {
		if err := k.write(all); err != nil {
			k.fail(err)
		} else {
			events = nil
			k.unpruned += len(all)
			k.recovered()
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.backlog = events[max(0, len(events)-maxBacklog):]
}

func (k *Keeper) write(events []event.Event) error {
	// Someone who is short of space may have deleted the file, or all of them.
	if now, err := os.Stat(fileName(k.config.Dir, k.generation)); k.db == nil || err != nil || !os.SameFile(now, k.file) {
		k.closeFile()
		k.generation = newestGeneration(k.config.Dir)
	}
	err := k.writeFile(events)
	if isDamage(err) {
		damaged := fileName(k.config.Dir, k.generation)
		k.generation++
		k.notify(fmt.Sprintf("%s is damaged and is left as it is; the history goes on in %s", damaged, fileName(k.config.Dir, k.generation)))
		k.closeFile()
		err = k.writeFile(events)
	}
	return err
}

func (k *Keeper) writeFile(events []event.Event) error {
	if k.db == nil {
		name := fileName(k.config.Dir, k.generation)
		db, err := openForWriting(name)
		if err != nil {
			return err
		}
		presence, err := announce(k.config.Dir, k.writer.token)
		if err != nil {
			return errors.Join(err, db.Close())
		}
		k.presence.Close()
		k.db, k.presence, k.unpruned = db, presence, pruneAfterEvents
		k.file, _ = os.Stat(name) // Without it the next write opens the file anew.
	}
	return k.writer.put(k.db, events)
}

func (k *Keeper) fail(err error) {
	k.failed = time.Now()
	trouble := fmt.Sprintf("cannot save the history in %s: %v; still watching, and holding the latest incidents in memory", k.config.Dir, err)
	if k.setTrouble(trouble) == "" {
		k.notify(trouble)
	}
}

func (k *Keeper) recovered() {
	k.failed = time.Time{}
	if k.setTrouble("") != "" {
		k.notify("the history is being saved again")
	}
}

func (k *Keeper) setTrouble(trouble string) (was string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	was, k.trouble = k.trouble, trouble
	return was
}

func (k *Keeper) notify(text string) { k.next(Notice(text)) }

// Notice returns a notice of this moment.
func Notice(text string) *event.Notice {
	return &event.Notice{Header: event.Header{Type: event.TypeNotice, Time: time.Now()}, Text: text}
}
