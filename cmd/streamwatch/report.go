package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"streamwatch/internal/access"
	"streamwatch/internal/store"
	"streamwatch/internal/view"
	"streamwatch/internal/view/report"
	"streamwatch/internal/view/text"
)

func init() {
	commands = append(commands, kong.DynamicCommand("report",
		"Write one HTML file, or a bundle, to send to a relay's operator or to IT.", "", &reportCommand{}))
}

type reportCommand struct {
	IDs       []string      `arg:"" optional:"" name:"id" help:"Incidents or stories. By default, the latest ten stories."`
	Since     time.Duration `placeholder:"24h" help:"Take the stories of this past time instead, up to 1000."`
	Output    string        `short:"o" placeholder:"FILE" help:"Where to write; - is standard output. By default, streamwatch-TIME.html or .zip."`
	Bundle    bool          `help:"Write a zip file that adds a note for an operator, packet headers and the recording."`
	KeepNames bool          `help:"Keep user names and local paths."`
}

func (c *reportCommand) Run() error {
	a, err := access.Open()
	if err != nil {
		return err
	}
	defer a.Close()
	stored, err := c.stories(a)
	if err != nil {
		return err
	}
	warn(stored.Warnings)
	if len(stored.Incidents) == 0 {
		return errors.New("no incident to report; they are kept when `streamwatch run`, `watch` or the daemon sees one")
	}
	r := report.Report{Incidents: stored.Incidents, Made: time.Now(), Version: buildVersion(), KeepNames: c.KeepNames}
	var content bytes.Buffer
	holds, extension := text.Count(len(view.Gather(r.Incidents)), "request"), ".html"
	if c.Bundle {
		r.Recordings = recordings(stored)
		var files []string
		files, err = r.Bundle(&content)
		holds, extension = holds+"; "+strings.Join(files, ", "), ".zip"
	} else {
		err = r.HTML(&content)
	}
	if err != nil {
		return err
	}
	if c.Output == "-" {
		_, err = content.WriteTo(os.Stdout)
		return err
	}
	name, err := report.Save(c.Output, "streamwatch-"+r.Made.Format("20060102-150405"), extension, content.Bytes())
	if err == nil {
		fmt.Printf("Wrote %s (%s)\n", text.Clean(name), holds)
	}
	return err
}

func (c *reportCommand) stories(a *access.Access) (store.Result, error) {
	switch {
	case c.Since == 0:
		return recall(a, c.IDs)
	case c.Since < 0 || len(c.IDs) > 0:
		return store.Result{}, errors.New("give either ids, or --since with a time such as 24h")
	}
	return a.Stories(store.Query{Since: time.Now().Add(-c.Since)})
}

// recordings returns those that still exist, and says why one is left out.
func recordings(stored store.Result) []string {
	var files, notes []string
	for _, in := range stored.Incidents {
		file := stored.Recordings[in.Story]
		if file == "" || slices.Contains(files, file) {
			continue
		}
		if err := report.CheckRecording(file, in.Time); err == nil {
			files = append(files, file)
		} else {
			notes = append(notes, "a recording is left out: "+err.Error())
		}
	}
	if len(stored.Recordings) == 0 {
		notes = append(notes, "the bundle has no recording; `run`, `watch` and `serve` make one with --record FILE")
	}
	warn(slices.Compact(notes))
	return files
}
